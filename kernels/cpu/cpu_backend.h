#pragma once

#include <memory>

#include "kernels/backend.h"
#include "kernels/cpu/kernel_table.h"

namespace sluice::cpu {

// NewCpuBackend with these kernels, which the processor must be able to run.
std::unique_ptr<Backend> NewBackend(const KernelTable& kernels,
                                    const IntegerKernelTable& integer_kernels, int threads);

}  // namespace sluice::cpu
