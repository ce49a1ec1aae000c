#pragma once

#include "engine/budget.h"
#include "engine/exec/ranks.h"
#include "engine/options.h"

namespace sluice {

// What a replica was given room for. Bytes are of all its ranks and devices.
struct Allocation {
  DecoderLimits limits;
  uint64_t workspace_bytes = 0;      // As the device or the system counts it, padding included.
  DType kv_dtype = DType::kFloat32;  // Of the last layers.
  uint64_t kv_block_bytes = 0;
  KvPlan kv;
};

// A loaded draft model.
struct DraftRank {
  PartFootprint footprint;
  std::unique_ptr<Ranks> ranks;  // Of one.
};

// Makes loaded ranks ready for steps: first their workspace, then a KV pool from what is left.
// An error for want of memory names the flag to change. `draft` may be null; it gets the same
// limits and as many blocks.
absl::StatusOr<Allocation> Allocate(const ModelSpec& spec, const EngineOptions& options,
                                    const ReplicaFootprint& footprint, Ranks& ranks,
                                    const DraftRank* draft);

// Adds `remedy` to an error for want of memory, in which a back end names only sizes.
absl::Status WithMemoryRemedy(const absl::Status& status, const std::string& purpose,
                              const std::string& remedy);

}  // namespace sluice
