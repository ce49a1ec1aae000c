// What nvcc and kernels/cuda/device/ptx.h give a kernel. Every .cu file that is compiled for the
// emulator starts with this header.
#pragma once

#include <cuda_runtime_api.h>
#include <vector_functions.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <type_traits>
#include <typeinfo>

#include "kernels/cuda/device/float16.h"
#include "tests/cuda/emulator/kernel.h"

namespace sluice::emulator {

// Where a kernel calls a collective. Threads that meet must come from the same line.
using Site = std::source_location;

// Gives each lane the `bits` of the lane that it names.
uint64_t Shuffle(unsigned mask, uint64_t bits, int from_lane, Site site);
int Lane();
void* SharedBytes();
void WaitForCopyGroups(int pending);

template <typename Args>
[[gnu::no_sanitize("thread", "alignment")]] void Call(const void* function, const void* argument) {
  reinterpret_cast<void (*)(Args)>(const_cast<void*>(function))(
      *static_cast<const Args*>(argument));
}

}  // namespace sluice::emulator

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names.
#undef __launch_bounds__
#define __launch_bounds__(...)
// Left to the compiler, since forced inlining multiplies the time to compile.
#undef __forceinline__
#define __forceinline__ inline

inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

void __syncthreads(sluice::emulator::Site site = sluice::emulator::Site::current());
void __syncwarp(unsigned mask = ~0U,
                sluice::emulator::Site site = sluice::emulator::Site::current());
unsigned atomicAdd(unsigned* address, unsigned value);

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane,
              sluice::emulator::Site site = sluice::emulator::Site::current()) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  const Bits bits = sluice::emulator::Shuffle(mask, std::bit_cast<Bits>(value), lane, site);
  return std::bit_cast<T>(bits);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask,
                  sluice::emulator::Site site = sluice::emulator::Site::current()) {
  return __shfl_sync(mask, value, sluice::emulator::Lane() ^ lane_mask, site);
}

// Each nibble of `selector` picks one of the eight bytes. Only its low three bits count.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto pick = [&](int i) { return (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i; };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __fdividef(float x, float y) { return std::abs(y) > 0x1p126F ? x * 0 : x * (1 / y); }
// NOLINTEND(bugprone-reserved-identifier)

namespace sluice::cuda {

template <typename Args>
const void* EntryPoint(void (*kernel)(Args)) {
  static_assert(std::is_trivially_copyable_v<Args> && sizeof(Args) <= 4096);
  const auto* function = reinterpret_cast<const void*>(kernel);
  emulator::Register({function, typeid(Args).name(), sizeof(Args), emulator::Call<Args>});
  return function;
}

template <typename T>
T* SharedMemory() {
  return static_cast<T*>(emulator::SharedBytes());
}

[[gnu::const]] uint32_t PackPair(Half type, float low, float high);
[[gnu::const]] uint32_t PackPair(BFloat16 type, float low, float high);
[[gnu::const]] uint16_t PackPair(Float8 type, float low, float high);
[[gnu::const]] float ToFloat(Half value);
[[gnu::const]] uint32_t WidenFloat8Pair(uint16_t pair);
[[gnu::const]] float Exp2(float x);

void Mma(Half type, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
         emulator::Site site = emulator::Site::current());
void Mma(BFloat16 type, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
         emulator::Site site = emulator::Site::current());
void LoadMatrices(uint32_t (&pairs)[4], const void* row,
                  emulator::Site site = emulator::Site::current());
void LoadMatricesTransposed(uint32_t (&pairs)[4], const void* row,
                            emulator::Site site = emulator::Site::current());

void CopyAsync(void* shared, const void* global, bool valid);
void CommitCopies();
template <int kPending>
void WaitForCopies() {
  emulator::WaitForCopyGroups(kPending);
}

void Prefetch(const void* global, unsigned bytes);

void AwaitEarlierKernel();
inline void ReleaseNextKernel() {}

}  // namespace sluice::cuda
