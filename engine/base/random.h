#pragma once

#include <cstdint>

namespace sluice {

// SplitMix64's output for state `x`: a bijection that spreads every input bit over the result.
constexpr uint64_t Mix64(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// A number in [0, 1) that depends on its arguments alone, so that a sequence can be resumed
// anywhere without carrying generator state.
constexpr double CounterUniform(uint64_t seed, uint32_t choice, uint32_t position) {
  const uint64_t bits = Mix64(Mix64(seed) ^ Mix64(uint64_t{choice} << 32 | position) * 3);
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

}  // namespace sluice
