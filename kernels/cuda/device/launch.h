// The one way to start a kernel. Each takes a single struct by value.
#pragma once

#include <vector_types.h>

#include "kernels/cuda/device/ptx.h"
#include "kernels/cuda/stream.h"

namespace sluice::cuda {

template <typename Args>
void Launch(Stream& stream, const char* name, void (*kernel)(Args), const LaunchShape& shape,
            Args args) {
  stream.Launch(name, EntryPoint(kernel), shape, &args);
}

// For a kernel that leaves memory idle. It lets the next one start at once, so that the next
// product can fetch its weights meanwhile.
__device__ __forceinline__ void ReleaseNextAndAwaitEarlier() {
  ReleaseNextKernel();
  AwaitEarlierKernel();
}

}  // namespace sluice::cuda
