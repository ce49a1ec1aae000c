// E4M3 on GPUs before sm_89, which have no instructions for it.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/cuda/device/float16.h"

namespace sluice::cuda {

// To nearest even, saturating at 448.
constexpr Float8 RoundToFloat8(float value) {
  constexpr uint32_t kInfinity = 0x7f800000;
  constexpr auto kLargest = std::bit_cast<uint32_t>(448.0F);
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > kInfinity) return {0x7f};
  const uint32_t size = (bits & 0x7fffffff) < kLargest ? bits & 0x7fffffff : kLargest;
  const auto magnitude = std::bit_cast<float>(size);
  // Floats near 2^14 are 2^-9 apart, as the subnormals are.
  const uint32_t code = magnitude < 0x1p-6F
                            ? std::bit_cast<uint32_t>(magnitude + 0x1p14F) & 0xf
                            : (size - (120 << 23) + 0x7ffff + (size >> 20 & 1)) >> 20;
  return {static_cast<uint8_t>(code | (bits >> 24 & 0x80))};
}

// Moves the bits of two values to their places in two float16 values, whose exponents are then 8
// too low.
constexpr uint32_t Float8PairOver256(uint16_t pair) {
  const uint32_t tops = (pair & 0xffU) << 8 | (pair & 0xff00U) << 16;
  return (tops & 0x80008000) | (tops >> 1 & 0x3f803f80);
}

}  // namespace sluice::cuda
