// Loops that do nothing but read or multiply, to find the machine's limits.
#pragma once

#include "kernels/cpu/simd/vec.h"

namespace sluice::cpu::SLUICE_ISA {

template <int kStreams>
float ReadStreams(const std::byte* memory, size_t bytes) {
  constexpr size_t kLine = 64;
  constexpr size_t kAheadBytes = 2048;
  const size_t stream_bytes = bytes / kStreams;
  Bits seen = {};
  for (size_t offset = 0; offset < stream_bytes; offset += kLine) {
    SLUICE_UNROLL
    for (int stream = 0; stream < kStreams; ++stream) {
      const std::byte* line = memory + stream * stream_bytes + offset;
      __builtin_prefetch(line + kAheadBytes, 0, 2);
      SLUICE_UNROLL
      for (size_t part = 0; part < kLine; part += sizeof(Bits)) seen |= Load<Bits>(line + part);
    }
  }
  return Sum(kLanes, [&](int) { return reinterpret_cast<Vec>(seen); });
}

inline float ReadMemory(const std::byte* memory, size_t bytes, int streams) {
  if (streams == 1) return ReadStreams<1>(memory, bytes);
  return streams == 2 ? ReadStreams<2>(memory, bytes) : ReadStreams<4>(memory, bytes);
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
