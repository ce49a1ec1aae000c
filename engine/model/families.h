// A family maps its config keys and tensor names to a ModelSpec. model_config.cc lists them.
#pragma once

#include <optional>
#include <vector>

#include "engine/model/config_reader.h"
#include "engine/model/model_spec.h"

namespace sluice {

// The entries of layer_types.
inline constexpr const char* kFullAttention = "full_attention";
inline constexpr const char* kSlidingAttention = "sliding_attention";

ModelSpec ReadGptNeoXSpec(const ConfigReader& config);
ModelSpec ReadLlamaSpec(const ConfigReader& config);
ModelSpec ReadMistralSpec(const ConfigReader& config);
ModelSpec ReadQwen2Spec(const ConfigReader& config);
ModelSpec ReadQwen3Spec(const ConfigReader& config);

// What transformers takes for keys that a family's config leaves out.
struct FamilyDefaults {
  int max_positions = 2048;
  std::optional<int> kv_heads;  // Otherwise one for each query head.
  std::optional<int> head_dim;  // Otherwise the heads share the hidden size.
};

// The sizes that all families spell alike, and whether the head is tied.
ModelSpec ReadCommonSpec(const ConfigReader& config, const FamilyDefaults& defaults);

// Llama without biases. Its descendants start from it.
ModelSpec ReadLlamaLikeSpec(const ConfigReader& config, const FamilyDefaults& defaults);

// sliding_window, or kNoWindow.
int ReadWindow(const ConfigReader& config);

// ModelSpec::windows: `window` for the sliding layers of layer_types, or without that key for all
// but the first `full_layers`.
std::vector<int> ReadWindows(const ConfigReader& config, int layers, int window, int full_layers);

}  // namespace sluice
