// Rounds a row of activations to FP8, by the block that has just written or read it.
#pragma once

#include "kernels/cuda/device/packed.h"
#include "kernels/cuda/device/quantize.h"
#include "kernels/cuda/device/reduce.h"

namespace sluice::cuda {

__device__ __forceinline__ float LargestMagnitude(float largest, float4 x) {
  return fmaxf(fmaxf(largest, fmaxf(fabsf(x.x), fabsf(x.y))), fmaxf(fabsf(x.z), fabsf(x.w)));
}

// Takes row blockIdx.x, and the largest magnitude in this thread's share of it. The block has a
// float of shared memory for each warp.
template <typename T>
__device__ __forceinline__ void RoundRowToFp8(const Matrix& x, float largest, const Fp8Rows& to) {
  largest = ReduceBlock(largest, Largest{}, SharedMemory<float>());
  const float scale = fmaxf(fminf(largest, to.limit) / kLargestFp8, 1 / (kLargestFp8 * 512));
  if (threadIdx.x == 0) to.scales[blockIdx.x] = scale;
  const float inverse = 1 / scale;
  // One step of refinement gives the quotient that a division would, in a third of the time.
  const auto divided = [&](float value) {
    const float rough = value * inverse;
    return fmaf(fmaf(-rough, scale, value), inverse, rough);
  };
  const int stride = ByteRowStride(x.cols);
  Float8* codes = to.codes + static_cast<size_t>(blockIdx.x) * stride;
  constexpr int kLoads = 4;  // That a thread has in flight.
  for (int first = 4 * threadIdx.x; first < stride; first += 4 * kLoads * blockDim.x) {
    float4 values[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int column = first + 4 * i * blockDim.x;
      values[i] = column < x.cols ? LoadFour(RowOf<T>(x, blockIdx.x) + column) : float4{};
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int column = first + 4 * i * blockDim.x;
      const float4 v = values[i];
      if (column >= stride) break;
      StoreFour(float4{divided(v.x), divided(v.y), divided(v.z), divided(v.w)}, codes + column);
    }
  }
}

// For a kernel that may write `rows`. cuBLASLt comes after one that does, and some of its kernels
// read scales before they wait.
__device__ __forceinline__ void AwaitEarlierToWrite(const Fp8Rows& rows) {
  rows.codes != nullptr ? AwaitEarlierKernel() : ReleaseNextAndAwaitEarlier();
}

}  // namespace sluice::cuda
