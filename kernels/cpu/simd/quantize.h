// Rounds a token's inputs to int8, for the product with one encoding.
#pragma once

#include "kernels/cpu/block_format.h"
#include "kernels/cpu/simd/integer_vec.h"

namespace sluice::cpu::SLUICE_ISA {

// Whether an encoding's levels take a whole byte, and so have a zero of 128.
template <Encoding kEncoding>
inline constexpr bool kByteLevels =
    kFormatOf<kEncoding>.code_bits == 8 || kEncoding == Encoding::kIq4Nl;

template <Encoding kEncoding>
inline constexpr Dot kDotOf = kHasQuadDots             ? Dot::kQuads
                              : kByteLevels<kEncoding> ? Dot::kHalves
                                                       : Dot::kPairs;

template <Encoding kEncoding>
inline constexpr int kQuadSteps = kDotOf<kEncoding> == Dot::kHalves ? 2 : 1;

template <Encoding kEncoding>
inline constexpr bool kSignedLevels = kByteLevels<kEncoding> && kSignedQuadDots;

// What 0 is among the levels that the inputs are multiplied by.
template <Encoding kEncoding>
inline constexpr int kZeroLevel = kSignedLevels<kEncoding> ? 0
                                  : kByteLevels<kEncoding> ? 128
                                                           : kFormatOf<kEncoding>.zero_code;

// The inputs that meet one block of weights.
template <Encoding kEncoding>
struct InputBlock {
  static constexpr int kGroups = kFormatOf<kEncoding>.groups;

  // A word for each step: a quad of codes, or for Dot::kHalves its even and then its odd ones.
  uint32_t steps[kFormatOf<kEncoding>.weights / 4 * kQuadSteps<kEncoding>];
  float scale;
  // No encoding needs two of these.
  union {
    uint32_t starts[kGroups];  // The partial sum that takes a group's kZeroLevel back out.
    int16_t sums[kGroups];     // Of each group's codes, for minimums. Each four lie as 0, 2, 1, 3.
    float scaled_sum;          // The same for a block of one group.
  };
  uint32_t outliers;  // For LLM.int8(), a bit for each column.
};

template <Encoding kEncoding>
inline constexpr int kStretchBlocks = kStretchValues / kFormatOf<kEncoding>.weights;

// Quantized tokens lie as [stretch][token], which is the order in which products read them.
template <Encoding kEncoding>
struct InputStretch {
  InputBlock<kEncoding> blocks[kStretchBlocks<kEncoding>];
};

// One token's blocks among those of all tokens.
template <Encoding kEncoding, typename Stretch = InputStretch<kEncoding>>
struct TokenBlocks {
  SLUICE_INLINE auto& operator[](int block) const {
    return first[block / kStretchBlocks<kEncoding> * all_tokens]
        .blocks[block % kStretchBlocks<kEncoding>];
  }

  Stretch* first;
  size_t all_tokens;
};

// A NaN counts as the largest, so that it reaches the outputs through the scale.
SLUICE_INLINE float LargestMagnitude(const float* values, int count) {
  int largest = 0;
  for (int i = 0; i < count; ++i) largest = Max(largest, As<int>(values[i]) & 0x7fffffff);
  return As<float>(largest);
}

template <Encoding kEncoding>
SLUICE_INLINE void SumGroup(const int8_t* codes, int group, InputBlock<kEncoding>& block) {
  constexpr BlockFormat kFormat = kFormatOf<kEncoding>;
  // Both pairs of each quad at once, in the halves of a word. Codes are made positive, so that no
  // borrow crosses.
  constexpr int kBias = 128 * kFormat.group / 2;
  uint32_t pairs = 0;
  for (int i = 0; i < kFormat.group; i += 4) {
    const uint32_t quad = Load<uint32_t>(codes + group * kFormat.group + i) ^ 128 * kEachByte;
    pairs += (quad & 0xff00ff) + (quad >> 8 & 0xff00ff);
  }
  const int low = static_cast<int>(pairs & 0xffff) - kBias;
  const int high = static_cast<int>(pairs >> 16) - kBias;
  if constexpr (!kFormat.has_minimum) {
    const uint32_t factor = -kZeroLevel<kEncoding>;
    block.starts[group] = kDotOf<kEncoding> == Dot::kPairs
                              ? (factor * low & 0xffff) | factor * high << 16
                              : factor * (low + high);
  } else if constexpr (kFormat.groups > 1) {
    block.sums[group / 4 * 4 + group % 2 * 2 + group / 2 % 2] = static_cast<int16_t>(low + high);
  } else {
    block.scaled_sum = block.scale * static_cast<float>(low + high);
  }
}

template <Encoding kEncoding>
SLUICE_INLINE void RoundBlock(const float* __restrict values, float largest,
                              InputBlock<kEncoding>& block) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const float inverse = largest > 0x1p-120F ? 127 / largest : 0;
  block.scale = largest / 127;
  int8_t codes[kFormatOf<kEncoding>.weights];
  for (int i = 0; i < kFormatOf<kEncoding>.weights; ++i) {
    codes[i] = static_cast<int8_t>(As<int>(values[i] * inverse + kRounder));
  }
  if constexpr (kDotOf<kEncoding> == Dot::kHalves) {
    int16_t halves[kSpanValues];
    for (int i = 0; i < kSpanValues; i += 4) {
      SLUICE_UNROLL
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): the codes are signed numbers.
      for (int j = 0; j < 4; ++j) halves[i + j] = codes[i + j % 2 * 2 + j / 2];
    }
    __builtin_memcpy(block.steps, halves, sizeof(block.steps));
  } else {
    __builtin_memcpy(block.steps, codes, sizeof(block.steps));
  }
  for (int group = 0; group < kFormatOf<kEncoding>.groups; ++group) SumGroup(codes, group, block);
}

SLUICE_INLINE Vec RoundToFloat16(Vec x) {
  const Vec magnitude = Abs(x);
  const auto power = As<Vec>(As<Bits>(x) & 0x7f800000);
  // Floats near the rounder are as far apart as the halves near x.
  const Vec rounder = (power > 0x1p-14F ? power : Broadcast(0x1p-14F)) * 0x1p13F;
  const Vec rounded = magnitude >= 65520.0F ? Broadcast(kInfinity) : magnitude + rounder - rounder;
  return As<Vec>(As<Bits>(rounded) | (As<Bits>(x) & 0x80000000));
}

// Rounds a span of which `count` values exist to float16, with 0 for its outliers. Returns those.
SLUICE_INLINE uint32_t SplitOutliers(const float* x, int count, float threshold, float* ordinary) {
  Bits lane_bits = {};
  for (int lane = 0; lane < kLanes; ++lane) lane_bits[lane] = 1U << lane;
  Bits found = {};
  for (int i = 0; i < kSpanValues; i += kLanes) {
    const Vec rounded = RoundToFloat16(LoadFirst(x + i, count - i));
    const Ints outlying = threshold > 0 ? Abs(rounded) >= threshold : Ints{};
    Store(outlying ? Vec{} : rounded, ordinary + i);
    found |= As<Bits>(outlying) & lane_bits << i;
  }
  uint32_t outliers = 0;
  for (int lane = 0; lane < kLanes; ++lane) outliers |= found[lane];
  return outliers;
}

// All blocks of the token get one scale.
inline void QuantizeAroundOutliers(const float* x, int depth, float threshold,
                                   TokenBlocks<Encoding::kInt8> blocks) {
  float ordinary[kSpanValues];
  int largest = 0;
  for (int first = 0; first < depth; first += kSpanValues) {
    SplitOutliers(x + first, depth - first, threshold, ordinary);
    largest = Max(largest, As<int>(LargestMagnitude(ordinary, kSpanValues)));
  }
  for (int first = 0; first < depth; first += kSpanValues) {
    InputBlock<Encoding::kInt8>& block = blocks[first / kSpanValues];
    block.outliers = SplitOutliers(x + first, depth - first, threshold, ordinary);
    RoundBlock(ordinary, As<float>(largest), block);
  }
}

template <Encoding kEncoding>
constexpr int BlocksIn(int depth) {
  return (depth + kFormatOf<kEncoding>.weights - 1) / kFormatOf<kEncoding>.weights;
}

inline void Quantize(const Quantization& quantization, const float* x, int depth, int token,
                     int all_tokens, void* inputs) {
  WithIntegerEncoding(quantization.encoding, [&]<Encoding kEncoding>() {
    constexpr int kWeights = kFormatOf<kEncoding>.weights;
    static_assert(sizeof(InputStretch<kEncoding>) <= kStretchInputBytes);
    const TokenBlocks<kEncoding> blocks = {static_cast<InputStretch<kEncoding>*>(inputs) + token,
                                           static_cast<size_t>(all_tokens)};
    if constexpr (kEncoding == Encoding::kInt8) {
      QuantizeAroundOutliers(x, depth, quantization.outlier_threshold, blocks);
    } else {
      for (int first = 0; first < depth; first += kWeights) {
        RoundBlock(x + first, LargestMagnitude(x + first, kWeights), blocks[first / kWeights]);
      }
    }
  });
}

}  // namespace sluice::cpu::SLUICE_ISA
