// Loops that do nothing but read or multiply, to find the machine's limits.
#pragma once

#include "kernels/cpu/simd/vec.h"

namespace sluice::cpu::SLUICE_ISA {

template <int kCount, int kAheadBytes>
float ReadStreams(const std::byte* memory, size_t bytes) {
  const size_t stream_bytes = bytes / kCount;
  Bits seen = {};
  for (size_t offset = 0; offset < stream_bytes; offset += kCacheLine) {
    SLUICE_UNROLL
    for (int stream = 0; stream < kCount; ++stream) {
      const std::byte* line = memory + stream * stream_bytes + offset;
      if constexpr (kAheadBytes > 0) Prefetch(line + kAheadBytes);
      SLUICE_UNROLL
      for (size_t part = 0; part < kCacheLine; part += sizeof(Bits))
        seen |= Load<Bits>(line + part);
    }
  }
  return Sum(kLanes, [&](int) { return reinterpret_cast<Vec>(seen); });
}

inline float ReadMemory(const std::byte* memory, size_t bytes, int pattern) {
  if (pattern == 0) return ReadStreams<2, 0>(memory, bytes);
  return pattern == 1 ? ReadStreams<4, 0>(memory, bytes) : ReadStreams<2, 2048>(memory, bytes);
}

inline double SpinMultiplyAdds(int64_t rounds) {
  // Volatile, so that the compiler can neither fold the loop nor drop it.
  volatile float opaque = 0.5F;
  const Vec half = Broadcast(opaque);
  Vec chains[kAccumulators];
  SLUICE_UNROLL
  for (Vec& chain : chains) chain = Broadcast(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    SLUICE_UNROLL
    for (Vec& chain : chains) chain = MultiplyAdd(chain, half, half);
  }
  SLUICE_UNROLL
  for (const Vec& chain : chains) opaque = Sum(kLanes, [&](int) { return chain; });
  return 2.0 * kLanes * kAccumulators * static_cast<double>(rounds);
}

}  // namespace sluice::cpu::SLUICE_ISA
