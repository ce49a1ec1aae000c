// Qwen2 is Llama with biased queries, keys and values. Qwen3 normalizes the heads instead.

#include "engine/base/limits.h"
#include "engine/model/families.h"

namespace sluice {
namespace {

ModelSpec ReadQwenSpec(const ConfigReader& config, std::optional<int> head_dim) {
  ModelSpec spec =
      ReadLlamaLikeSpec(config, {.max_positions = 32'768, .kv_heads = 32, .head_dim = head_dim});
  // Published configs state a window and switch it off.
  const int window = config.Bool("use_sliding_window", false) ? ReadWindow(config) : kNoWindow;
  spec.windows = ReadWindows(config, spec.layers, window,
                             config.Integer("max_window_layers", 0, kMaxLayers, 28));
  return spec;
}

}  // namespace

ModelSpec ReadQwen2Spec(const ConfigReader& config) {
  ModelSpec spec = ReadQwenSpec(config, std::nullopt);
  spec.biases.query_key_value = true;
  return spec;
}

ModelSpec ReadQwen3Spec(const ConfigReader& config) {
  ModelSpec spec = ReadQwenSpec(config, /*head_dim=*/128);
  spec.biases.query_key_value = spec.biases.attention_output = config.Bool("attention_bias", false);
  spec.head_norms = true;
  spec.names.query_norm = "self_attn.q_norm";
  spec.names.key_norm = "self_attn.k_norm";
  return spec;
}

}  // namespace sluice
