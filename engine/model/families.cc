#include "engine/model/families.h"

#include <algorithm>

#include "engine/base/limits.h"
#include "engine/base/status.h"

namespace sluice {

ModelSpec ReadCommonSpec(const ConfigReader& config, const FamilyDefaults& defaults) {
  ModelSpec spec;
  spec.layers = config.Integer("num_hidden_layers", 1, kMaxLayers);
  spec.hidden = config.Integer("hidden_size", 1, kMaxWidth);
  spec.intermediate = config.Integer("intermediate_size", 1, kMaxWidth);
  spec.query_heads = config.Integer("num_attention_heads", 1, kMaxHeads);
  spec.kv_heads = config.Integer("num_key_value_heads", 1, kMaxHeads,
                                 config.IsNull("num_key_value_heads")
                                     ? spec.query_heads
                                     : defaults.kv_heads.value_or(spec.query_heads));
  spec.head_dim = config.Integer("head_dim", 2, kMaxHeadDim,
                                 defaults.head_dim.value_or(spec.hidden / spec.query_heads));
  spec.vocab_size = config.Integer("vocab_size", 1, kMaxVocabulary);
  spec.max_positions =
      config.Integer("max_position_embeddings", 2, kMaxPositions, defaults.max_positions);
  spec.tied_embeddings = config.Bool("tie_word_embeddings", false);
  if (spec.query_heads % spec.kv_heads != 0) {
    config.Refuse("num_key_value_heads",
                  Message("must divide the ", spec.query_heads, " attention heads"));
  }
  if (spec.head_dim < 2 || spec.head_dim > kMaxHeadDim || spec.head_dim % 2 != 0) {
    config.Refuse("head_dim", Message("heads need an even size from 2 to ", kMaxHeadDim, ", not ",
                                      spec.head_dim));
  }
  return spec;
}

int ReadWindow(const ConfigReader& config) {
  // Null switches the window off, whereas a missing key leaves transformers' default.
  if (config.IsNull("sliding_window")) return kNoWindow;
  return config.Integer("sliding_window", 1, kMaxPositions, 4096);
}

std::vector<int> ReadWindows(const ConfigReader& config, int layers, int window, int full_layers) {
  std::vector<int> windows(layers, window);
  if (!config.Has("layer_types")) {
    std::fill_n(windows.begin(), std::min(full_layers, layers), kNoWindow);
    return windows;
  }
  const std::vector<std::string> types = config.Strings("layer_types");
  if (std::ssize(types) != layers) {
    config.Refuse("layer_types", Message("must list ", layers, " layers"));
    return {};
  }
  for (int layer = 0; layer < layers; ++layer) {
    if (types[layer] == kFullAttention) {
      windows[layer] = kNoWindow;
    } else if (types[layer] != kSlidingAttention) {
      config.Refuse("layer_types", Message("the supported types are \"", kFullAttention,
                                           "\" and \"", kSlidingAttention, '"'));
    }
  }
  return windows;
}

}  // namespace sluice
