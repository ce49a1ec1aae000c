#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace sluice {

struct KvWishes {
  int model_positions = 0;  // The context that the model was trained for.
  int max_sequences = 0;
  std::optional<int> max_model_len;
  std::optional<int> kv_cache_tokens;
  uint64_t block_bytes = 0;
  uint64_t available_bytes = 0;  // With the weights loaded.
};

// The pool always holds one sequence of the full context.
struct KvPlan {
  int blocks = 0;
  int max_model_len = 0;
  std::string notice;  // Set where the context had to shrink.
};

// Without --kv-cache-tokens the pool takes half of the available memory, at most 4 GiB and at most
// what the sequences can fill, but grows to hold a stated --max-model-len.
absl::StatusOr<KvPlan> PlanKvCache(const KvWishes& wishes);

}  // namespace sluice
