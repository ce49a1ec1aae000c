// Decodes quantized weights in registers, to the values that DecodeRow gives.
#pragma once

#include <algorithm>
#include <utility>

#include "kernels/cuda/device/numbers.h"
#include "kernels/cuda/device/packed.h"

namespace sluice::cuda {

template <int kWords>
__device__ __forceinline__ void LoadWords(const void* from, uint32_t (&words)[kWords]) {
  if constexpr (kWords == 1) {
    words[0] = *static_cast<const uint32_t*>(from);
  } else if constexpr (kWords == 2) {
    const uint2 two = *static_cast<const uint2*>(from);
    words[0] = two.x;
    words[1] = two.y;
  } else {
#pragma unroll
    for (int i = 0; i < kWords; i += 4) {
      const uint4 four = static_cast<const uint4*>(from)[i / 4];
      words[i] = four.x;
      words[i + 1] = four.y;
      words[i + 2] = four.z;
      words[i + 3] = four.w;
    }
  }
}

// Byte `index` of a word, less `zero`. Placed in the mantissa of 2^15 it needs no conversion, which
// is the GPU's slowest arithmetic.
__device__ __forceinline__ float ByteLess(uint32_t word, int index, int zero) {
  return __uint_as_float(__byte_perm(word, 0x47000000, 0x7404 | index << 4)) -
         static_cast<float>(32768 + zero);
}

// A warp takes four units of a row, and the same warp the four that are this many further on.
inline constexpr int kUnitsPerRound = 32;

// Consecutive bytes of a packed matrix.
struct Stretch {
  const void* start;
  int bytes;
};

// A unit of FP8 or int8.
template <bool kFp8>
class ByteUnit {
 public:
  static constexpr int kRowsOfStretch = 1;

  // What `rounds` rounds from `first` on read of a row.
  __device__ static Stretch StretchOf(const PackedMatrix& weight, int row, int first, int rounds) {
    constexpr int kRoundBytes = kUnitsPerRound * kUnitWeights;
    const int stride = ByteRowStride(weight.cols);
    return {static_cast<const uint8_t*>(weight.data) + static_cast<size_t>(row) * stride +
                first * kRoundBytes,
            std::min(rounds * kRoundBytes, stride - first * kRoundBytes)};
  }

  // Where a unit is. Stepping on takes far fewer instructions than finding the next one anew.
  struct Cursor {
    const uint8_t* codes;
    const float* scale;
    int scales_per_round;

    __device__ void NextRound() {
      codes += kUnitsPerRound * kUnitWeights;
      scale += scales_per_round;
    }
  };

  __device__ static Cursor Find(const PackedMatrix& weight, int row, int unit) {
    constexpr int kBlockUnits = kFp8BlockColumns / kUnitWeights;
    const uint8_t* codes = static_cast<const uint8_t*>(weight.data) +
                           static_cast<size_t>(row) * ByteRowStride(weight.cols) +
                           unit * kUnitWeights;
    if (!kFp8 || weight.encoding != Encoding::kFp8Blocks) return {codes, weight.scales + row, 0};
    return {codes,
            weight.scales + row * CeilDiv(weight.cols, kFp8BlockColumns) + unit / kBlockUnits,
            kUnitsPerRound / kBlockUnits};
  }

  // If it is not `inside` the row, another of its warp's four must be, and it gets finite values.
  __device__ __forceinline__ void Load(const Cursor& cursor, bool inside) {
    if (inside) LoadWords(cursor.codes, codes_);
    scale_ = *cursor.scale;
  }

  // Weights 4j to 4j + 3.
  __device__ __forceinline__ float4 Four(int j) const {
    if constexpr (kFp8) {
      const float2 low = UnpackPair<Half>(WidenFloat8Pair(codes_[j]));
      const float2 high = UnpackPair<Half>(WidenFloat8Pair(codes_[j] >> 16));
      return {scale_ * low.x, scale_ * low.y, scale_ * high.x, scale_ * high.y};
    } else {
      const auto value = [&](int i) { return scale_ * ByteLess(codes_[j] ^ 0x80808080, i, 128); };
      return {value(0), value(1), value(2), value(3)};
    }
  }

 private:
  uint32_t codes_[8] = {};
  float scale_ = 0;
};

// The same for GGUF.
template <Encoding kEncoding>
class GgufUnit {
 public:
  static constexpr int kRowsOfStretch = kRecordRows;
  static constexpr int kRoundBytes =
      kUnitsPerRound / RecordLayout(kEncoding).units * RecordLayout(kEncoding).bytes;

  __device__ static Stretch StretchOf(const PackedMatrix& weight, int row, int first, int rounds) {
    constexpr RecordLayout kLayout(kEncoding);
    const int band = kLayout.BandBytes(weight.cols);
    return {static_cast<const uint8_t*>(weight.data) + kLayout.RecordOffset(row, 0, weight.cols) +
                first * kRoundBytes,
            std::min(rounds * kRoundBytes, band - first * kRoundBytes)};
  }

  struct Cursor {
    const uint8_t* record;
    unsigned slot;

    __device__ void NextRound() { record += kRoundBytes; }
  };

  __device__ static Cursor Find(const PackedMatrix& weight, int row, int unit) {
    constexpr RecordLayout kLayout(kEncoding);
    return {static_cast<const uint8_t*>(weight.data) + kLayout.RecordOffset(row, unit, weight.cols),
            kLayout.Slot(row, unit)};
  }

  __device__ __forceinline__ void Load(const Cursor& cursor, bool /*inside*/) {
    constexpr RecordLayout kLayout(kEncoding);
    const auto [record, slot] = cursor;
    LoadWords(record + slot * sizeof(low_), low_);
    if constexpr (kHighBits > 0) LoadWords(record + kLayout.high + slot * sizeof(high_), high_);
    if constexpr (kLayout.large_blocks) {
      groups_ = reinterpret_cast<const uint16_t*>(record + kLayout.groups)[slot];
    }
    using Block = std::conditional_t<kLayout.gguf.has_minimum, uint32_t, uint16_t>;
    block_ = reinterpret_cast<const Block*>(record + kLayout.blocks)[kLayout.BlockSlot(slot)];
  }

  __device__ __forceinline__ float4 Four(int j) const {
    constexpr int kZero = kEncoding == Encoding::kIq4Nl ? 128 : GgufLayoutOf(kEncoding).zero_code;
    uint32_t codes = Field<kLowBits>(low_, j);
    if constexpr (kHighBits > 0) codes |= Field<kHighBits>(high_, j) << kLowBits;
    if constexpr (kEncoding == Encoding::kIq4Nl) codes = LookUp(codes);
    const float2 factors = ScaleAndMinimum(j / 4);
    const auto value = [&](int i) {
      if constexpr (kZero == 0 || kZero == 128) {
        return fmaf(ByteLess(codes, i, kZero), factors.x, -factors.y);
      } else {
        // In the mantissa of 128 a code saves the subtraction, as the offset's product is exact.
        const float raised = __uint_as_float(__byte_perm(codes, 0x43000000, 0x7044 | i << 8));
        return fmaf(raised, factors.x, -(128 + kZero) * factors.x);
      }
    };
    return {value(0), value(1), value(2), value(3)};
  }

 private:
  static constexpr int kLowBits = RecordLayout(kEncoding).low_bits;
  static constexpr int kHighBits = RecordLayout(kEncoding).high_bits;

  template <int kBits>
  __device__ __forceinline__ static uint32_t Field(const uint32_t (&words)[kBits], int j) {
    return words[j / (8 / kBits)] >> kBits * (j % (8 / kBits)) & 0x01010101U * ((1 << kBits) - 1);
  }

  // Four levels from `kFirst` on, each plus 128.
  template <int kFirst>
  static constexpr uint32_t kLevels = [] {
    uint32_t word = 0;
    for (int i = 0; i < 4; ++i) word |= uint32_t(kIq4NlLevels[kFirst + i] + 128) << 8 * i;
    return word;
  }();

  __device__ __forceinline__ static uint32_t LookUp(uint32_t codes) {
    const uint32_t nibbles = __byte_perm(codes | codes >> 4, 0, 0x0020);
    const uint32_t lower = __byte_perm(kLevels<0>, kLevels<4>, nibbles & 0x7777);
    const uint32_t upper = __byte_perm(kLevels<8>, kLevels<12>, nibbles & 0x7777);
    return __byte_perm(lower, upper, 0x3210 | (nibbles >> 1 & 0x4444));
  }

  // Of the first (0) or last (1) 16 weights.
  __device__ __forceinline__ float2 ScaleAndMinimum(int half) const {
    constexpr GgufLayout kGguf = GgufLayoutOf(kEncoding);
    float2 block = UnpackPair<Half>(block_);
    if constexpr (!kGguf.has_minimum) block.y = 0;
    if constexpr (kGguf.weights == kUnitWeights) {
      return block;
    } else if constexpr (kGguf.group == kUnitWeights) {
      return {block.x * ByteLess(groups_, 0, 0), block.y * ByteLess(groups_, 1, 0)};
    } else if constexpr (kGguf.has_minimum) {
      return {block.x * ByteLess(groups_ & 0x0f0f, half, 0),
              block.y * ByteLess(groups_ >> 4 & 0x0f0f, half, 0)};
    } else {
      return {block.x * ByteLess(groups_ ^ 0x8080, half, 128), 0};
    }
  }

  uint32_t low_[kLowBits] = {};
  uint32_t high_[kHighBits > 0 ? kHighBits : 1] = {};
  uint32_t groups_ = 0;
  uint32_t block_ = 0;
};

// On the host: calls `visit` with a std::type_identity of the encoding's unit.
template <typename Visit>
void VisitUnit(Encoding encoding, const Visit& visit) {
  if (encoding == Encoding::kInt8) return visit(std::type_identity<ByteUnit<false>>{});
  if (!IsGguf(encoding)) return visit(std::type_identity<ByteUnit<true>>{});
  constexpr int kFirst = static_cast<int>(Encoding::kQ8_0);
  constexpr int kCount = static_cast<int>(Encoding::kQ6K) + 1 - kFirst;
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    ((encoding == Encoding{kFirst + kIndex}
          ? visit(std::type_identity<GgufUnit<Encoding{kFirst + kIndex}>>{})
          : void()),
     ...);
  }(std::make_integer_sequence<int, kCount>{});
}

}  // namespace sluice::cuda
