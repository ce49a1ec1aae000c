// How a replica divides its devices' memory. A worker calls these with what its devices report,
// and `sluice plan` with what a footprint predicts.
#pragma once

#include <optional>
#include <vector>

#include "engine/exec/memory_plan.h"
#include "engine/exec/step_meter.h"
#include "engine/footprint.h"

namespace sluice {

// The host or a GPU once weights and workspace are there.
struct KvHome {
  std::optional<DeviceMemory> gpu;
  uint64_t host_bytes = 0;   // Without a GPU, what is left for this replica.
  uint64_t block_bytes = 0;  // What all the back ends on it need for a block of KV.
};

// A block has a part on every device, so the pool is what the fullest one allows.
absl::StatusOr<KvPlan> PlanPool(const ModelSpec& spec, const EngineOptions& options,
                                const std::vector<KvHome>& homes);

// What a replica holds on the host or on one GPU.
struct DeviceBudget {
  Stage stage;
  uint64_t weight_bytes = 0;
  uint64_t workspace_bytes = 0;
  uint64_t overhead_bytes = 0;
  uint64_t block_bytes = 0;

  uint64_t BytesWithoutKv() const { return weight_bytes + workspace_bytes + overhead_bytes; }
  // For a GPU that only this replica and its like use, with `own_bytes` held by each.
  DeviceMemory GpuMemory(uint64_t own_bytes, const EngineOptions& options) const;
};

// Whether all ranks of the stage are on one device.
bool RanksShareDevice(const Stage& stage, const EngineOptions& options);

// One for each stage.
std::vector<MeteredDevice> MeteredDevices(const ReplicaFootprint& footprint,
                                          const EngineOptions& options);

// `draft`, if there is one, lies on the first device of the last stage.
std::vector<DeviceBudget> BudgetsOf(const ReplicaFootprint& footprint, const PartFootprint* draft,
                                    const DecoderLimits& limits, const EngineOptions& options);

// The flags' values, or the device's defaults. Where the default step's workspace would leave a
// GPU too small a pool, the step is halved until it does not.
DecoderLimits ChooseLimits(const ModelSpec& spec, const ReplicaFootprint& footprint,
                           const PartFootprint* draft, const EngineOptions& options);

}  // namespace sluice
