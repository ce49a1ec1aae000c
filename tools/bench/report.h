#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/cpu/limits.h"
#include "tools/bench/summary.h"

namespace sluice::bench {

struct LoadResult {
  std::string model;
  uint64_t seed = 0;
  double client_cpu_seconds = 0;
  Summary summary;
};

struct Report {
  std::optional<MachineLimits> machine;
  std::optional<LoadResult> load;
};

// Both end in a newline.
std::string FormatTable(const Report& report);
std::string FormatJson(const Report& report);

}  // namespace sluice::bench
