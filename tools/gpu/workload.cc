#include "tools/gpu/workload.h"

#include "engine/base/json.h"

namespace sluice::gpu_bench {
namespace {

// The 8B's 15 GiB of weights and the KV cache of the largest batch fit a card sold as 24 GB.
constexpr uint64_t kMemoryFor8b = uint64_t{21} << 30;

Workload Llama8b() {
  return {.name = "Llama-3.1-8B",
          .model = {.layers = 32,
                    .hidden = 4096,
                    .intermediate = 14336,
                    .query_heads = 32,
                    .kv_heads = 8,
                    .vocab_size = 128256}};
}

Workload Llama70b() {
  return {.name = "Llama-3.1-70B",
          .model = {.layers = 80,
                    .hidden = 8192,
                    .intermediate = 28672,
                    .query_heads = 64,
                    .kv_heads = 8,
                    .vocab_size = 128256},
          .samples = 3,
          .output_tokens = 48,
          .batches = {8, 32},
          .crowd = {.requests = 16, .step_tokens = 2048}};
}

Workload Llama1b() {
  return {.name = "Llama-3.2-1B",
          .model = {.layers = 16,
                    .hidden = 2048,
                    .intermediate = 8192,
                    .query_heads = 32,
                    .kv_heads = 8,
                    .vocab_size = 128256,
                    .tied_embeddings = true}};
}

Workload Tiny() {
  return {.name = "A tiny Llama",
          .model = {.layers = 1,
                    .hidden = 128,
                    .intermediate = 64,
                    .query_heads = 2,
                    .kv_heads = 1,
                    .vocab_size = 512},
          .rates_size = 64,
          .samples = 1,
          .prompt_tokens = 4,
          .output_tokens = 6,
          .prefill_tokens = 32,
          .batches = {2, 3},
          .crowd = {3, 20, 4, 32},
          .calls = 2,
          .rotated_bytes = 32 << 10,
          .product_rows = {1, 16},
          .attention = {{2, 1, 48}, {1, 16, 32}},
          .sampled_rows = {2}};
}

double QkvValues(const Workload::Model& model) {
  return 1.0 * model.hidden * (model.hidden + 2 * model.kv_width());
}

double ValuesAfterAttention(const Workload::Model& model) {
  return 1.0 * model.hidden * (model.hidden + 3 * model.intermediate);
}

double HeadValues(const Workload::Model& model) { return 1.0 * model.hidden * model.vocab_size; }

// The tiny model has the 8B's, so that the emulator shows how a miss is reported.
Workload::Targets TargetsOf(const std::string& shape, const Workload::Model& model) {
  if (shape == "70b" && model.encoding == Encoding::kQ6K) return {.decode_share_of_peak = 0.7};
  if (shape != "8b" && shape != "tiny") return {};
  if (model.encoding == Encoding::kFloat) return {0.8, 0.65};
  if (model.encoding == Encoding::kFp8) return {.output_tokens_per_second = 15220};
  return {};
}

double BytesPerWeight(Encoding encoding, int cols) {
  return 1.0 * RowBytes(encoding, DType::kBFloat16, cols) / cols;
}

}  // namespace

Workload WorkloadFor(const std::string& shape, Encoding encoding, DType cache, const GpuInfo& gpu) {
  if (shape == "auto") {
    return WorkloadFor(gpu.memory_bytes >= kMemoryFor8b ? "8b" : "1b", encoding, cache, gpu);
  }
  Workload workload = shape == "70b"  ? Llama70b()
                      : shape == "8b" ? Llama8b()
                      : shape == "1b" ? Llama1b()
                                      : Tiny();
  workload.model.encoding = encoding;
  workload.model.cache = cache;
  workload.targets = TargetsOf(shape, workload.model);
  return workload;
}

std::string ConfigJson(const Workload::Model& model) {
  return DumpJson({{"model_type", "llama"},
                   {"dtype", "bfloat16"},
                   {"num_hidden_layers", model.layers},
                   {"hidden_size", model.hidden},
                   {"intermediate_size", model.intermediate},
                   {"num_attention_heads", model.query_heads},
                   {"num_key_value_heads", model.kv_heads},
                   {"vocab_size", model.vocab_size},
                   {"tie_word_embeddings", model.tied_embeddings},
                   {"max_position_embeddings", 131072},
                   {"rope_theta", 500000.0},
                   {"rms_norm_eps", 1e-5}});
}

double DecodeBytes(const Workload::Model& model, int context) {
  const double layer = (QkvValues(model) + ValuesAfterAttention(model)) *
                       BytesPerWeight(model.encoding, model.hidden);
  const Encoding head = IsGguf(model.encoding) ? model.encoding : Encoding::kFloat;
  return model.layers * (layer + KvBytes(model, context)) +
         HeadValues(model) * BytesPerWeight(head, model.hidden);
}

double PrefillFlops(const Workload::Model& model, int tokens) {
  const double rows_after_attention = 1.0 * (model.layers - 1) * tokens + 1;
  return model.layers * (2 * QkvValues(model) * tokens + AttentionFlops(model, tokens, tokens)) +
         2 * ValuesAfterAttention(model) * rows_after_attention + 2 * HeadValues(model);
}

double AttentionFlops(const Workload::Model& model, int rows, int length) {
  const double scores = rows * (length - (rows - 1) / 2.0);
  return 4 * scores * model.hidden;
}

double KvBytes(const Workload::Model& model, int positions) {
  return 2.0 * SizeOf(model.cache) * model.kv_width() * positions;
}

}  // namespace sluice::gpu_bench
