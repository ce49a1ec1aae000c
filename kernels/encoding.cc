#include "kernels/encoding.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cmath>
#include <cstring>
#include <vector>

#include "engine/base/check.h"

namespace sluice {
namespace {

constexpr std::array kQuantized = {
    Encoding::kQ8_0,  Encoding::kQ4_0, Encoding::kQ4_1,      Encoding::kQ5_0, Encoding::kQ5_1,
    Encoding::kIq4Nl, Encoding::kQ2K,  Encoding::kQ3K,       Encoding::kQ4K,  Encoding::kQ5K,
    Encoding::kQ6K,   Encoding::kFp8,  Encoding::kFp8Blocks, Encoding::kInt8};
constexpr std::array<std::string_view, kQuantized.size() + 1> kNames = {
    "float", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1",      "IQ4_NL",  "Q2_K",
    "Q3_K",  "Q4_K", "Q5_K", "Q6_K", "fp8",  "fp8-block", "llm-int8"};

// The columns that share a scale, for the encodings of a byte a weight.
int ScaleColumns(Encoding encoding, int cols) {
  return encoding == Encoding::kFp8Blocks ? kFp8BlockColumns : cols;
}

float FromFloat16(uint16_t bits) {
  float value = 0;
  DecodeFloats(DType::kFloat16, &bits, 1, &value);
  return value;
}

// Magnitudes order as their bits do, and compilers vectorize a maximum only of integers.
float LargestMagnitude(const float* values, int count) {
  int32_t largest = 0;
  for (int i = 0; i < count; ++i) {
    largest = std::max(largest, std::bit_cast<int32_t>(values[i]) & 0x7fffffff);
  }
  return std::bit_cast<float>(largest);
}

// Halves go away from zero, as in std::lround, which is a call for each value.
int RoundedAway(float value) {
  return static_cast<int>(value + std::copysign(0x1.fffffep-2F, value));
}

// To nearest even, for magnitudes below 2^22.
float Rounded(float value) { return (value + 0x1.8p23F) - 0x1.8p23F; }

void DecodeGgufRow(Encoding encoding, const uint8_t* row, int cols, float* values) {
  const GgufLayout layout = GgufLayoutOf(encoding);
  GgufBlock block;
  for (int first = 0; first < cols; first += layout.weights, row += layout.bytes) {
    UnpackGgufBlock(encoding, row, block);
    for (int group = 0; group < layout.weights / layout.group; ++group) {
      const float scale = FromFloat16(block.scale) * static_cast<float>(block.scales[group]);
      const float minimum = FromFloat16(block.minimum) * static_cast<float>(block.minimums[group]);
      for (int i = group * layout.group; i < (group + 1) * layout.group; ++i) {
        const int level = encoding == Encoding::kIq4Nl ? kIq4NlLevels[block.codes[i]]
                                                       : block.codes[i] - layout.zero_code;
        values[first + i] = scale * static_cast<float>(level) - minimum;
      }
    }
  }
}

void QuantizeQ8Row(const float* values, int cols, uint8_t* row) {
  constexpr GgufLayout kLayout = GgufLayoutOf(Encoding::kQ8_0);
  for (int first = 0; first < cols; first += kLayout.weights, row += kLayout.bytes) {
    const float scale = LargestMagnitude(values + first, kLayout.weights) / 127;
    uint16_t half = 0;
    EncodeFloats(DType::kFloat16, &scale, 1, &half);
    std::memcpy(row, &half, sizeof(half));
    if (!std::isnormal(scale)) {  // A NaN has no integer, so the scale alone carries it.
      std::memset(row + sizeof(half), 0, kLayout.weights);
      continue;
    }
    const float inverse = 1 / scale;
    for (int i = 0; i < kLayout.weights; ++i) {
      row[sizeof(half) + i] = static_cast<uint8_t>(RoundedAway(values[first + i] * inverse));
    }
  }
}

void QuantizeFp8Row(int columns, const float* values, int cols, uint8_t* row) {
  std::vector<float> scaled(cols);
  for (int first = 0; first < cols; first += columns) {
    const int count = std::min(columns, cols - first);
    float scale = LargestMagnitude(values + first, count) / kLargestFp8;
    if (scale == 0) scale = std::numeric_limits<float>::epsilon();
    for (int i = first; i < first + count; ++i) scaled[i] = values[i] / scale;
    std::memcpy(row + cols + first / columns * sizeof(scale), &scale, sizeof(scale));
  }
  EncodeFloats(DType::kFloat8, scaled.data(), cols, row);
}

void QuantizeInt8Row(const float* values, int cols, uint8_t* row) {
  std::vector<uint16_t> halves(cols);
  std::vector<float> rounded(cols);
  EncodeFloats(DType::kFloat16, values, cols, halves.data());
  DecodeFloats(DType::kFloat16, halves.data(), cols, rounded.data());
  const float largest = LargestMagnitude(rounded.data(), cols);
  if (!std::isfinite(largest)) std::ranges::fill(rounded, 0);  // As for Q8_0.
  // bitsandbytes multiplies by the reciprocal, which decides ties.
  const float inverse = largest > 0 ? 1 / largest * 127 : 0;
  for (int i = 0; i < cols; ++i) {
    row[i] = static_cast<uint8_t>(static_cast<int>(Rounded(rounded[i] * inverse)));
  }
  std::memcpy(row + cols, &largest, sizeof(largest));
}

}  // namespace

std::span<const Encoding> QuantizedEncodings() { return kQuantized; }

std::string_view NameOf(Encoding encoding) { return kNames[static_cast<size_t>(encoding)]; }

std::optional<Encoding> EncodingNamed(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Encoding encoding : kQuantized) {
    if (std::ranges::equal(name, NameOf(encoding), {}, lower, lower)) return encoding;
  }
  return std::nullopt;
}

size_t RowBytes(Encoding encoding, DType dtype, int cols) {
  if (encoding == Encoding::kFloat) return cols * SizeOf(dtype);
  if (IsGguf(encoding)) {
    const GgufLayout layout = GgufLayoutOf(encoding);
    return static_cast<size_t>(cols / layout.weights) * layout.bytes;
  }
  const int columns = ScaleColumns(encoding, cols);
  return cols + (cols + columns - 1) / columns * sizeof(float);
}

int CutUnit(Encoding encoding) {
  if (IsGguf(encoding)) return GgufLayoutOf(encoding).weights;
  return encoding == Encoding::kFp8Blocks ? kFp8BlockColumns : 1;
}

void CutRow(Encoding encoding, DType dtype, const void* row, int cols, int first, int count,
            void* piece) {
  const auto* from = static_cast<const std::byte*>(row);
  auto* to = static_cast<std::byte*>(piece);
  const size_t bytes = RowBytes(encoding, dtype, count);
  if (encoding == Encoding::kFloat || IsGguf(encoding)) {
    std::memcpy(to, from + RowBytes(encoding, dtype, first), bytes);
    return;
  }
  const int first_scale = encoding == Encoding::kFp8Blocks ? first / kFp8BlockColumns : 0;
  std::memcpy(to, from + first, count);
  std::memcpy(to + count, from + cols + first_scale * sizeof(float), bytes - count);
}

void DecodeRow(Encoding encoding, DType dtype, const void* row, int cols, float* values) {
  const auto* bytes = static_cast<const uint8_t*>(row);
  if (encoding == Encoding::kFloat) return DecodeFloats(dtype, row, cols, values);
  if (IsGguf(encoding)) return DecodeGgufRow(encoding, bytes, cols, values);
  if (encoding == Encoding::kInt8) {
    for (int i = 0; i < cols; ++i) values[i] = static_cast<int8_t>(bytes[i]);
  } else {
    DecodeFloats(DType::kFloat8, row, cols, values);
  }
  const int columns = ScaleColumns(encoding, cols);
  for (int first = 0; first < cols; first += columns) {
    float scale = 0;
    std::memcpy(&scale, bytes + cols + first / columns * sizeof(scale), sizeof(scale));
    if (encoding == Encoding::kInt8) scale /= 127;
    for (int i = first; i < std::min(cols, first + columns); ++i) values[i] *= scale;
  }
}

void QuantizeRow(Encoding encoding, const float* values, int cols, void* row) {
  auto* bytes = static_cast<uint8_t*>(row);
  if (encoding == Encoding::kQ8_0) return QuantizeQ8Row(values, cols, bytes);
  if (encoding == Encoding::kInt8) return QuantizeInt8Row(values, cols, bytes);
  SLUICE_CHECK(encoding == Encoding::kFp8 || encoding == Encoding::kFp8Blocks);
  QuantizeFp8Row(ScaleColumns(encoding, cols), values, cols, bytes);
}

}  // namespace sluice
