#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/token.h"
#include "engine/model/model_spec.h"
#include "kernels/dtype.h"

namespace sluice {

// Values for the fields that a request leaves out.
struct GenerationDefaults {
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<int> max_tokens;
};

struct ModelConfig {
  ModelSpec spec;
  DType dtype = DType::kFloat32;  // As declared. Each tensor's own type is what counts.
  std::vector<TokenId> eos_ids;   // From both files, within the vocabulary.
  GenerationDefaults defaults;
};

// Reads config.json and, if it is there, generation_config.json.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder);

// Adds those of `ids` that are in the vocabulary and not yet listed.
void AddEosIds(const std::vector<TokenId>& ids, ModelConfig& config);

}  // namespace sluice
