// Whether a replica would start, and with what.
#pragma once

#include <optional>
#include <vector>

#include "engine/budget.h"
#include "engine/plan/hardware.h"
#include "engine/plan/planned_model.h"

namespace sluice {

// A worker's flags, and devices that nothing but its replicas use.
struct Deployment {
  EngineOptions options;
  Hardware cpu;
  std::optional<Hardware> gpu;  // Each rank has one like it.
  std::optional<PlannedModel> draft;

  const Hardware& DeviceOf(const Stage& stage) const { return stage.gpu && gpu ? *gpu : cpu; }
  int DevicesOf(const Stage& stage) const {
    return RanksShareDevice(stage, options) ? 1 : options.tensor_parallel_size;
  }
};

// All but `kv` is known also where the model does not fit.
struct Fit {
  absl::Status verdict;  // The error with which a worker would stop for want of memory.
  ReplicaFootprint footprint;
  DecoderLimits limits;
  std::vector<DeviceBudget> devices;  // For each stage, its fullest.
  KvPlan kv;
  uint64_t kv_bytes_per_token = 0;  // With each KV head counted once.

  uint64_t TotalBytes(const DeviceBudget& device) const {
    return device.BytesWithoutKv() + kv.blocks * device.block_bytes;
  }
  // Of the rank that has most, on all its devices.
  uint64_t WeightBytesPerRank() const;
  // How many sequences of that length the pool holds.
  int SequencesOf(int tokens) const { return kv.blocks / BlocksFor(tokens); }
};

// Fails for flags that no memory would help, such as ranks that cannot share the model.
absl::StatusOr<Fit> PlanFit(const PlannedModel& model, const Deployment& deployment);

}  // namespace sluice
