// The back ends that are built in.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace sluice {

// Scalar, in double precision and slow: the oracle for the other back ends.
std::unique_ptr<Backend> NewReferenceBackend();

struct CpuOptions {
  int threads = 0;  // 0 takes every usable core.
  std::string isa;  // One of SupportedCpuIsas. Empty takes the best.
};

absl::StatusOr<std::unique_ptr<Backend>> NewCpuBackend(const CpuOptions& options);

// The instruction sets that this processor runs, best first. "portable" is always the last.
std::vector<std::string> SupportedCpuIsas();

}  // namespace sluice
