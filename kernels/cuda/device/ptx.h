// All that device code needs beyond C++ and CUDA's built-ins, and all of its inline PTX. Layouts
// are those of the PTX manual. Another compiler must be given these functions from elsewhere.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/float16.h"
#include "kernels/cuda/device/float8.h"

#ifdef __CUDACC__

namespace sluice::cuda {

// What the runtime's C interface knows a kernel by.
template <typename Args>
const void* EntryPoint(void (*kernel)(Args)) {
  return reinterpret_cast<const void*>(kernel);
}

// The block's dynamic shared memory, aligned to 128 bytes. Kernels have no other.
template <typename T>
__device__ __forceinline__ T* SharedMemory() {
  extern __shared__ __align__(128) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

__device__ __forceinline__ uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Rounds to nearest even. `low` goes to the low half, which comes first in memory.
__device__ __forceinline__ uint32_t PackPair(Half /*type*/, float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
__device__ __forceinline__ uint32_t PackPair(BFloat16 /*type*/, float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ __forceinline__ float ToFloat(Half value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

// Two E4M3 values as two float16 ones, exactly. Before sm_89 a NaN comes out as 480.
__device__ __forceinline__ uint32_t WidenFloat8Pair(uint16_t pair) {
  uint32_t halves;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
#else
  constexpr uint32_t kTwo256s = 0x5c005c00;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(halves) : "r"(Float8PairOver256(pair)), "r"(kTwo256s));
#endif
  return halves;
}

// To E4M3, as RoundToFloat8 does it.
__device__ __forceinline__ uint16_t PackPair(Float8 /*type*/, float low, float high) {
#if __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return RoundToFloat8(low).bits | RoundToFloat8(high).bits << 8;
#endif
}

// Within 2 units in the last place. Exact at 0 and -infinity; subnormal results become 0.
__device__ __forceinline__ float Exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// c[16][8] += a[16][16] * b[16][8], by a whole warp. With g = lane / 4 and t = 2 * (lane % 4), a
// lane holds pairs that start at:
//   a: [g][t], [g + 8][t], [g][t + 8], [g + 8][t + 8], along the row
//   b: [t][g], [t + 8][g], down the column
//   c: [g][t], [g + 8][t], along the row
__device__ __forceinline__ void Mma(Half /*type*/, float (&c)[4], const uint32_t (&a)[4],
                                    uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
__device__ __forceinline__ void Mma(BFloat16 /*type*/, float (&c)[4], const uint32_t (&a)[4],
                                    uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Loads four 8 × 8 matrices of 16-bit values from shared memory, by a whole warp. Lane 8i + r gives
// the address of row r of matrix i, and each lane gets the pair at [g][t] of matrix i in pairs[i].
__device__ __forceinline__ void LoadMatrices(uint32_t (&pairs)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(SharedAddress(row))
               : "memory");
}
// The same, but a lane gets [t][g] and [t + 1][g].
__device__ __forceinline__ void LoadMatricesTransposed(uint32_t (&pairs)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(SharedAddress(row))
               : "memory");
}

// Starts copying 16 aligned bytes, or writing zeros without reading `global` if it is not `valid`.
__device__ __forceinline__ void CopyAsync(void* shared, const void* global, bool valid) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :
               : "r"(SharedAddress(shared)), "l"(__cvta_generic_to_global(global)),
                 "r"(valid ? 16 : 0)
               : "memory");
}
// Makes a group of this thread's copies since the last one. It may be empty.
__device__ __forceinline__ void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
// Waits for all of this thread's groups but the newest kPending. Other threads need a barrier too.
template <int kPending>
__device__ __forceinline__ void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Has the L2 cache fetch a multiple of 16 aligned bytes, on sm_90. Nothing waits for them.
__device__ __forceinline__ void Prefetch([[maybe_unused]] const void* global,
                                         [[maybe_unused]] unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
               :
               : "l"(__cvta_generic_to_global(global)), "r"(bytes));
#endif
}

// On sm_90 a kernel may start while earlier ones still run. A thread calls this before it
// touches global memory that a kernel writes. The first block always does, so kernels end in order.
__device__ __forceinline__ void AwaitEarlierKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
// The next kernel starts once every thread has called this, or has ended.
__device__ __forceinline__ void ReleaseNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace sluice::cuda

#endif  // __CUDACC__
