#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace sluice {

// What the CPU back end could reach at best.
struct MachineLimits {
  std::string isa;
  int threads = 0;
  // The best of five reads of 2 GB of huge pages, in the fastest of three access patterns.
  double read_bytes_per_second = 0;
  // The best of five runs of float32 multiply-adds in registers.
  double flops_per_second = 0;
};

// Takes a few seconds. 0 threads takes every usable core.
absl::StatusOr<MachineLimits> MeasureMachineLimits(int threads);

}  // namespace sluice
