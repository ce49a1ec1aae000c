#include "kernels/dtype.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

namespace sluice {
namespace {

constexpr uint32_t kFloatInfinity = 0x7f800000;
constexpr uint32_t kHalfInfinity = 0x7c00;

// Drops the low `count` bits, rounding to nearest even.
constexpr uint32_t RoundOff(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

float FromBFloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t ToBFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool nan = (bits & 0x7fffffff) > kFloatInfinity;
  return nan ? (bits >> 16) | 0x40 : RoundOff(bits, 16);
}

float FromFloat16(uint16_t half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t magnitude = half & 0x7fffU;
  uint32_t bits = (magnitude << 13) + (112 << 23);  // The exponents' biases differ by 112.
  if (magnitude >= kHalfInfinity) bits |= kFloatInfinity;
  if (magnitude < 0x400) bits = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(sign | bits);
}

uint16_t ToFloat16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffff;
  if (bits > kFloatInfinity) return sign | kHalfInfinity | 0x200;
  const auto magnitude = std::bit_cast<float>(bits);
  if (magnitude < 0x1p-14F) {
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    return sign | (std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7ff);
  }
  return sign | std::min(RoundOff(bits - (112 << 23), 13), kHalfInfinity);
}

}  // namespace

std::string_view NameOf(DType dtype) {
  if (dtype == DType::kFloat32) return "float32";
  return dtype == DType::kFloat16 ? "float16" : "bfloat16";
}

std::optional<DType> DTypeNamed(std::string_view name) {
  if (name == "half") return DType::kFloat16;
  if (name == "float") return DType::kFloat32;
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    if (name == NameOf(dtype)) return dtype;
  }
  return std::nullopt;
}

void DecodeFloats(DType dtype, const void* encoded, size_t count, float* values) {
  const auto* words = static_cast<const uint16_t*>(encoded);
  if (dtype == DType::kFloat32) {
    std::memcpy(values, encoded, count * sizeof(float));
  } else if (dtype == DType::kFloat16) {
    for (size_t i = 0; i < count; ++i) values[i] = FromFloat16(words[i]);
  } else {
    for (size_t i = 0; i < count; ++i) values[i] = FromBFloat16(words[i]);
  }
}

void EncodeFloats(DType dtype, const float* values, size_t count, void* encoded) {
  auto* words = static_cast<uint16_t*>(encoded);
  if (dtype == DType::kFloat32) {
    std::memcpy(encoded, values, count * sizeof(float));
  } else if (dtype == DType::kFloat16) {
    for (size_t i = 0; i < count; ++i) words[i] = ToFloat16(values[i]);
  } else {
    for (size_t i = 0; i < count; ++i) words[i] = ToBFloat16(values[i]);
  }
}

}  // namespace sluice
