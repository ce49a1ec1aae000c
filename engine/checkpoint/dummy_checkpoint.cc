#include "engine/checkpoint/dummy_checkpoint.h"

#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "engine/base/random.h"
#include "engine/base/rounding.h"
#include "engine/base/status.h"
#include "engine/checkpoint/checkpoint.h"

namespace sluice {
namespace {

constexpr int kValuesPerDraw = 4;

// Uniform values within `spread` of `centre`. `values` is a multiple of kValuesPerDraw long.
void FillRow(uint64_t key, float centre, float spread, std::vector<float>& values) {
  for (size_t i = 0; i < values.size(); i += kValuesPerDraw) {
    const uint64_t bits = Mix64(key + i);
#pragma GCC unroll 4
    for (int part = 0; part < kValuesPerDraw; ++part) {
      const auto random = static_cast<int16_t>(bits >> (16 * part));
      values[i + part] = centre + static_cast<float>(random) * (spread / 32768);
    }
  }
}

MatrixSource FloatRows(uint64_t seed, int rows, int cols, DType dtype, float centre, float spread) {
  const auto read = [=](int first_row, int count, void* destination) {
    std::vector<float> values(RoundUp(cols, kValuesPerDraw));
    for (int i = 0; i < count; ++i) {
      FillRow(Mix64(seed + first_row + i), centre, spread, values);
      EncodeFloats(dtype, values.data(), cols,
                   static_cast<std::byte*>(destination) + SizeOf(dtype) * cols * i);
    }
    return absl::OkStatus();
  };
  return {rows, cols, dtype, read};
}

// Random codes under a fixed scale, which is far quicker than quantizing random floats.
class PackedRowMaker {
 public:
  PackedRowMaker(Encoding encoding, int cols, float scale)
      : encoding_(encoding), cols_(cols), scale_(scale) {}

  size_t row_bytes() const { return RowBytes(encoding_, DType::kFloat16, cols_); }

  void Fill(uint64_t key, std::byte* row) const {
    FillCodes(key, row);
    if (IsGguf(encoding_)) return SetBlockScales(row);
    for (size_t at = cols_, end = row_bytes(); at < end; at += sizeof(scale_)) {
      std::memcpy(row + at, &scale_, sizeof(scale_));
    }
  }

 private:
  void FillCodes(uint64_t key, std::byte* row) const {
    constexpr uint64_t kEachByte = 0x0101010101010101;
    uint64_t kept = ~uint64_t{0};
    uint64_t set = 0;
    if (encoding_ == Encoding::kInt8 || encoding_ == Encoding::kQ8_0) {
      set = kEachByte;  // Odd codes, since no quantizer writes -128.
    } else if (!IsGguf(encoding_)) {
      kept = 0x9f * kEachByte;  // Magnitudes from 2 to 30, and so no NaN.
      set = 0x40 * kEachByte;
    }
    const size_t bytes = row_bytes();
    const auto draw = [&](size_t at) { return (Mix64(key + at) & kept) | set; };
    size_t at = 0;
    for (; at + sizeof(uint64_t) <= bytes; at += sizeof(uint64_t)) {
      const uint64_t codes = draw(at);
      std::memcpy(row + at, &codes, sizeof(codes));
    }
    const uint64_t last = draw(at);
    std::memcpy(row + at, &last, bytes - at);
  }

  // Each block keeps its random sign, so that weights average 0 whatever their codes do.
  void SetBlockScales(std::byte* row) const {
    const GgufLayout layout = GgufLayoutOf(encoding_);
    // Blocks of 32 add their minimum, and the others subtract it.
    const float middle = static_cast<float>((1 << layout.code_bits) - 1) / 2;
    const std::array values = {scale_, scale_ * (layout.weights == 32 ? -middle : middle)};
    uint32_t halves = 0;
    EncodeFloats(DType::kFloat16, values.data(), values.size(), &halves);
    // The types with groups of 16 end with these fields, and the others start with them.
    const int field_bytes = layout.has_minimum ? 4 : 2;
    std::byte* fields = row + (layout.group == 16 ? layout.bytes - field_bytes : 0);
    for (int block = 0; block < cols_ / layout.weights; ++block, fields += layout.bytes) {
      const uint32_t flipped = halves ^ (std::to_integer<uint32_t>(fields[1]) >> 7) * 0x80008000;
      if (layout.has_minimum) {
        std::memcpy(fields, &flipped, 4);
      } else {
        std::memcpy(fields, &flipped, 2);
      }
    }
  }

  Encoding encoding_;
  int cols_;
  float scale_;
};

// Of the weights that a scale of 1 gives.
float RootMeanSquare(Encoding encoding) {
  constexpr int kSample = 1 << 14;
  const PackedRowMaker maker(encoding, kSample, 1);
  std::vector<std::byte> row(maker.row_bytes());
  maker.Fill(0, row.data());
  std::vector<float> values(kSample);
  DecodeRow(encoding, DType::kFloat16, row.data(), kSample, values.data());
  double sum = 0;
  for (const double value : values) sum += value * value;
  return static_cast<float>(std::sqrt(sum / kSample));
}

MatrixSource PackedRows(uint64_t seed, int rows, int cols, DType dtype, Encoding encoding) {
  const PackedRowMaker maker(encoding, cols,
                             1 / (RootMeanSquare(encoding) * std::sqrt(static_cast<float>(cols))));
  const auto read = [=](int first_row, int count, void* destination) {
    for (int i = 0; i < count; ++i) {
      maker.Fill(Mix64(seed + first_row + i),
                 static_cast<std::byte*>(destination) + i * maker.row_bytes());
    }
    return absl::OkStatus();
  };
  return {rows, cols, dtype, read, {.encoding = encoding}};
}

class DummyCheckpoint : public Checkpoint {
 public:
  DummyCheckpoint(DType dtype, EncodingChoice encoding_of)
      : dtype_(dtype), encoding_of_(std::move(encoding_of)) {}

  bool Contains(const std::string& /*name*/) const override { return true; }
  std::vector<std::string> Names() const override { return {}; }

  absl::StatusOr<MatrixSource> Open(const std::string& name,
                                    const std::vector<int64_t>& shape) const override {
    const bool chosen = encoding_of_ && shape.size() > 1;
    return DummyTensor(
        name, shape, dtype_,
        chosen ? encoding_of_(name, static_cast<int>(shape.back())) : Encoding::kFloat);
  }

 private:
  const DType dtype_;
  const EncodingChoice encoding_of_;
};

}  // namespace

// Gains near 1 and matrices that keep the variance, so that activations stay in range.
absl::StatusOr<MatrixSource> DummyTensor(const std::string& name, const std::vector<int64_t>& shape,
                                         DType dtype, Encoding encoding) {
  uint64_t seed = 0;
  for (const unsigned char c : name) seed = Mix64(seed ^ c);
  const auto cols = static_cast<int>(shape.back());
  if (shape.size() == 1) {
    return FloatRows(seed, 1, cols, dtype, name.ends_with("norm.bias") ? 0 : 1, 0.1F);
  }
  const auto rows = static_cast<int>(shape.front());
  if (encoding == Encoding::kFloat) {
    return FloatRows(seed, rows, cols, dtype, 0, std::sqrt(3.0F / static_cast<float>(cols)));
  }
  if (IsGguf(encoding) && cols % GgufLayoutOf(encoding).weights != 0) {
    return InvalidArgument(name, " has rows of ", cols, " weights, but ", NameOf(encoding),
                           " needs a multiple of ", GgufLayoutOf(encoding).weights, ".");
  }
  return PackedRows(seed, rows, cols, dtype, encoding);
}

std::unique_ptr<Checkpoint> NewDummyCheckpoint(DType dtype, EncodingChoice encoding_of) {
  return std::make_unique<DummyCheckpoint>(dtype, std::move(encoding_of));
}

}  // namespace sluice
