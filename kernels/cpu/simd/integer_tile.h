// The innermost loops of the product with integer codes: a few tokens by a block of a panel.
#pragma once

#include "kernels/cpu/block_format.h"
#include "kernels/cpu/simd/integer_vec.h"
#include "kernels/cpu/simd/quantize.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr int kPanelVectors = kPanelRows / kLanes;

// All of a block but its codes, in the form that the arithmetic takes.
template <Encoding kEncoding>
struct BlockScales {
  static constexpr int kGroups = kFormatOf<kEncoding>.groups;

  Vec scale[kPanelVectors];
  Vec negated_minimum[kPanelVectors];
  Bits multipliers[kGroups][kPanelVectors];
  Bits minimum_pairs[(kGroups + 1) / 2][kPanelVectors];
};

// A block's levels, as the first tile of tokens leaves them in L1 for the others.
template <Encoding kEncoding>
using KeptLevels = Bits[kFormatOf<kEncoding>.weights / 4 * kQuadSteps<kEncoding>][kPanelVectors];

enum class Levels { kUnpack, kUnpackAndKeep, kKept };

// One token's sums with one panel.
using PanelSums = Bits[kPanelVectors];

// One block of one panel, for kTokens tokens. Its spans are summed exactly into integer totals,
// which Finish then adds to the sums of earlier blocks.
template <Encoding kEncoding, int kTokens, Levels kLevels>
class IntegerTile {
 public:
  using Scales = BlockScales<kEncoding>;
  using Each = PanelSums[kTokens];

  // `block` counts within the tokens' stretches. kUnpack needs no `kept`.
  SLUICE_INLINE IntegerTile(const std::byte* weights, KeptLevels<kEncoding>* kept,
                            const InputStretch<kEncoding>* inputs, int block)
      : weights_(weights), kept_(kept), inputs_(inputs), block_(block) {}

  SLUICE_INLINE static void Clear(Each& totals) {
    ForEachSum([&](int t, int v) { totals[t][v] = Bits{}; });
  }

  SLUICE_INLINE void UnpackScales(Scales& scales) const {
    SLUICE_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) {
      if constexpr (IsGguf(kEncoding)) scales.scale[v] = LoadFloat16(FieldAt<Halves>(0, v));
      if constexpr (kFormat.has_minimum) {
        scales.negated_minimum[v] = -LoadFloat16(FieldAt<Halves>(2, v));
      }
      if constexpr (kFormat.groups > 1) UnpackGroupScales(scales, v);
    }
  }

  // Adds the span's levels times their groups' scales times the inputs' codes.
  SLUICE_INLINE void AddSpan(int span, const Scales& scales, Each& totals) const {
    SLUICE_UNROLL
    for (int step = 0; step < kSpanSteps; step += kRunSteps) {
      const int group = span * (kSpanSteps / kGroupSteps) + step / kGroupSteps;
      Each partials;
      SumRun(span, step, group, partials);
      ForEachSum([&](int t, int v) {
        if constexpr (kFormat.groups > 1) {
          totals[t][v] =
              Pinned(AddMultiple<kDot>(totals[t][v], partials[t][v], scales.multipliers[group][v]));
        } else {
          totals[t][v] = AddPartial<kDot>(totals[t][v], partials[t][v]);
        }
      });
    }
  }

  // The sums are floats for GGUF, and integers for LLM.int8().
  SLUICE_INLINE void Finish(const Scales& scales, const Each& totals,
                            PanelSums* __restrict sums) const {
    ForEachSum([&](int t, int v) {
      if constexpr (IsGguf(kEncoding)) {
        // The one sequence of float operations that every tile and instruction set runs.
        Vec sum = MultiplyAdd(ToFloats(totals[t][v]) * InputOf(t).scale, scales.scale[v],
                              As<Vec>(sums[t][v]));
        if constexpr (kFormat.has_minimum) {
          sum = MultiplyAdd(Minimums(scales, InputOf(t), v), scales.negated_minimum[v], sum);
        }
        sums[t][v] = As<Bits>(sum);
      } else {
        sums[t][v] += totals[t][v];
      }
    });
  }

 private:
  using Input = InputBlock<kEncoding>;

  static constexpr BlockFormat kFormat = kFormatOf<kEncoding>;
  static constexpr Dot kDot = kDotOf<kEncoding>;
  static constexpr int kSpanSteps = kSpanQuads * kQuadSteps<kEncoding>;
  static constexpr int kGroupSteps = kFormat.group / 4 * kQuadSteps<kEncoding>;
  static constexpr int kLargestLevel = kFormat.zero_code > 0 ? kFormat.zero_code
                                                             : (1 << kFormat.code_bits) - 1;
  // How many steps one partial sum takes. Pairs may wrap on the way, but must end within 16 bits.
  static constexpr int kRunSteps =
      kDot == Dot::kPairs ? Min(kGroupSteps, 32767 / (2 * 127 * kLargestLevel)) : kGroupSteps;
  static_assert(kGroupSteps % kRunSteps == 0);
  static_assert(kZeroLevel<kEncoding> == 0 || kRunSteps == kGroupSteps);

  // Calls visit(token, vector).
  template <typename Visit>
  SLUICE_INLINE static void ForEachSum(const Visit& visit) {
    SLUICE_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      SLUICE_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) visit(t, v);
    }
  }

  SLUICE_INLINE const Input& InputOf(int token) const { return inputs_[token].blocks[block_]; }

  template <typename Field>
  SLUICE_INLINE const std::byte* FieldAt(int offset, int vector) const {
    return weights_ + offset * kPanelRows + vector * sizeof(Field);
  }

  template <int kBits>
  SLUICE_INLINE Bits QuadAt(int offset, int index, int vector) const {
    const std::byte* words = FieldAt<Bits>(offset, vector);
    return UnpackQuad<kBits>([words](int i) { return Load<Bits>(words + 4 * i * kPanelRows); },
                             index);
  }

  SLUICE_INLINE Bits UnpackLevels(int span, int step, int vector) const {
    constexpr uint32_t kSigns = 128 * kEachByte;
    Bits levels = QuadAt<kFormat.code_bits>(kFormat.codes_offset + span * 4 * kFormat.code_bits,
                                            step / kQuadSteps<kEncoding>, vector);
    if constexpr (kEncoding == Encoding::kIq4Nl) levels = LookUp(&kIq4NlLevels, levels) ^ kSigns;
    if constexpr (kSignedLevels<kEncoding>) levels ^= kSigns;
    if constexpr (kDot != Dot::kHalves) return levels;
    const auto halves = As<WrappingShorts>(levels);
    return As<Bits>(step % 2 == 0 ? halves & 0xff : halves >> 8);
  }

  SLUICE_INLINE Bits LevelsAt(int span, int step, int vector) const {
    if constexpr (kLevels == Levels::kUnpack) {
      return UnpackLevels(span, step, vector);
    } else {
      Bits& kept = (*kept_)[span * kSpanSteps + step][vector];
      if constexpr (kLevels == Levels::kUnpackAndKeep) kept = UnpackLevels(span, step, vector);
      return kept;
    }
  }

  SLUICE_INLINE void UnpackGroupScales(Scales& scales, int v) const {
    const auto fields = [&](int quad) {
      return QuadAt<kFormat.scale_bits>(kFormat.scales_offset, quad, v);
    };
    SLUICE_UNROLL
    for (int quad = 0; quad < kFormat.groups / 4; ++quad) {
      const auto multipliers = As<Bits>(As<Bytes>(fields(quad)) - uint8_t{kFormat.zero_scale});
      SLUICE_UNROLL
      for (int i = 0; i < 4; ++i) {
        scales.multipliers[4 * quad + i][v] = MultiplierFrom(multipliers, i);
      }
      if constexpr (kFormat.has_minimum) {
        const Bits minimums = fields(kFormat.groups / 4 + quad);
        scales.minimum_pairs[2 * quad][v] = minimums & 0xff00ff;
        scales.minimum_pairs[2 * quad + 1][v] = minimums >> 8 & 0xff00ff;
      }
    }
  }

  SLUICE_INLINE void SumRun(int span, int first_step, int group, Each& partials) const {
    ForEachSum([&](int t, int v) {
      partials[t][v] =
          kZeroLevel<kEncoding> == 0 ? Bits{} : BroadcastWord(&InputOf(t).starts[group]);
    });
    SLUICE_UNROLL
    for (int step = first_step; step < first_step + kRunSteps; ++step) {
      Bits levels[kPanelVectors];
      SLUICE_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) levels[v] = LevelsAt(span, step, v);
      ForEachSum([&](int t, int v) {
        const Bits inputs = BroadcastWord(&InputOf(t).steps[span * kSpanSteps + step]);
        partials[t][v] = Pinned(AddProducts<kDot>(partials[t][v], levels[v], inputs));
      });
    }
  }

  // The groups' minimums times the sums of their inputs.
  SLUICE_INLINE static Vec Minimums(const Scales& scales, const Input& input, int vector) {
    if constexpr (kFormat.groups == 1) {
      return Broadcast(input.scaled_sum);
    } else {
      Bits total = {};
      SLUICE_UNROLL
      for (int pair = 0; pair < kFormat.groups / 2; ++pair) {
        total = AddHalfProducts(total, scales.minimum_pairs[pair][vector],
                                BroadcastWord(&input.sums[2 * pair]));
      }
      return ToFloats(total) * input.scale;
    }
  }

  const std::byte* const weights_;
  KeptLevels<kEncoding>* const kept_;
  const InputStretch<kEncoding>* const inputs_;
  const int block_;
};

}  // namespace sluice::cpu::SLUICE_ISA
