#pragma once

#include <ostream>

#include "tools/gpu/workload.h"

namespace sluice::gpu_bench {

enum class Trial {
  kModes,  // Decode, prefill and batches: by default, eagerly and with --deterministic.
  kUsual,  // The same by default only.
  kCrowd,  // The output rate for the workload's crowd.
};

// Serves dummy weights through the engine, on the first `ranks` GPUs. Shares are of all of them
// together. Writes each figure once it is known, as a line of three fields between tabs: its name,
// "measured" or whether its target is "met" or "MISSED", and the figure in words.
absl::Status MeasureModel(const CudaLibrary& library, const GpuInfo& gpu, int ranks, Trial trial,
                          const Workload& workload, std::ostream& out);

}  // namespace sluice::gpu_bench
