// Attention over one segment. Lanes run along positions for the scores and along dimensions for
// the values, so both are chains of multiply-adds that no tiling reorders.
#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/rowwise.h"
#include "kernels/cpu/simd/vec.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr int kAttentionVectors = kAccumulators / kQueryTile;
inline constexpr int kAttentionWidth = kAttentionVectors * kLanes;

using Scores = float[kQueryTile][kSegmentTokens];

SLUICE_INLINE Vec LoadKv(const float* memory) { return Load(memory); }
SLUICE_INLINE Vec LoadKv(const uint16_t* memory) { return LoadFloat16(memory); }
SLUICE_INLINE Vec LoadKv(const uint8_t* memory) { return LoadFloat8(memory); }

template <typename Element>
SLUICE_INLINE const Element* BlockAt(const SegmentAttention& segment, int position) {
  return reinterpret_cast<const Element*>(segment.blocks[position / kBlockTokens]);
}

// sums[q][v] += factor(q) * source(v), for every query and vector.
template <int kQueries, int kVectors, typename Factor, typename Source>
SLUICE_INLINE void AddOuterProduct(Vec (&sums)[kQueries][kVectors], const Factor& factor,
                                   const Source& source) {
  Vec loaded[kVectors];
  SLUICE_UNROLL
  for (int v = 0; v < kVectors; ++v) loaded[v] = LoadKv(source(v));
  SLUICE_UNROLL
  for (int q = 0; q < kQueries; ++q) {
    const Vec x = Broadcast(factor(q));
    SLUICE_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[q][v] = MultiplyAdd(loaded[v], x, sums[q][v]);
  }
}

// Scores kVectors * kLanes positions from `first`. Those not yet stored get any value.
template <typename Element, int kQueries, int kVectors>
void ScorePositions(const SegmentAttention& segment, int first, Scores& scores) {
  const Element* keys[kVectors];
  SLUICE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const int position = first + v * kLanes;
    keys[v] = BlockAt<Element>(segment, position) + position % kBlockTokens;
  }
  const int key_elements = segment.head_dim * kBlockTokens;
  const int last = segment.ends[kQueries - 1] - 1;
  const Element* next_keys[kVectors];
  SLUICE_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    next_keys[v] = BlockAt<Element>(segment, Min(first + (kVectors + v) * kLanes, last));
  }
  Vec sums[kQueries][kVectors] = {};
#pragma GCC unroll 2
  for (int d = 0; d < segment.head_dim; ++d) {
    SLUICE_UNROLL
    for (int v = 0; v < kVectors; v += kBlockTokens / kLanes) {
      Prefetch(next_keys[v] + d * kBlockTokens);
      PrefetchFar(keys[v] + key_elements + d * kBlockTokens);  // The block's values.
    }
    AddOuterProduct(
        sums, [&](int q) { return segment.queries[q][d]; },
        [&](int v) { return keys[v] + d * kBlockTokens; });
  }
  SLUICE_UNROLL
  for (int q = 0; q < kQueries; ++q) {
    SLUICE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Store(sums[q][v] * segment.scale, scores[q] + first + v * kLanes);
    }
  }
}

// Sums kVectors * kLanes dimensions from `first` over the positions that any query sees.
template <typename Element, int kQueries, int kVectors>
void SumValues(const SegmentAttention& segment, int first, const Scores& weights) {
  const int length = segment.ends[kQueries - 1];
  Vec sums[kQueries][kVectors] = {};
  for (int position = segment.begins[0]; position < length;) {
    const int slot = position % kBlockTokens;
    const Element* value = BlockAt<Element>(segment, position) + segment.head_dim * kBlockTokens +
                           slot * segment.padded_dim + first;
    // The calls for all dimensions together go through a block of later keys once.
    const std::byte* next = segment.next_blocks[position / kBlockTokens];
    const Element* ahead =
        (next ? reinterpret_cast<const Element*>(next) : BlockAt<Element>(segment, position)) +
        first * kBlockTokens;
    const int end = Min(position - slot + kBlockTokens, length);
#pragma GCC unroll 2
    for (; position < end; ++position, value += segment.padded_dim, ahead += kVectors * kLanes) {
      PrefetchFar(ahead);
      AddOuterProduct(
          sums, [&](int q) { return weights[q][position]; },
          [&](int v) { return value + v * kLanes; });
    }
  }
  SLUICE_UNROLL
  for (int q = 0; q < kQueries; ++q) {
    SLUICE_UNROLL
    for (int v = 0; v < kVectors; ++v)
      Store(sums[q][v], segment.states[q].sum + first + v * kLanes);
  }
}

template <typename Element, int kQueries>
void AttendTile(const SegmentAttention& segment) {
  const int start = segment.begins[0];
  const int length = segment.ends[kQueries - 1];
  alignas(64) Scores scores;
  for (int first = start - start % kBlockTokens; first < length; first += kAttentionWidth) {
    WithConstant<kAttentionVectors>((length - first + kLanes - 1) / kLanes, [&]<int kVectors>() {
      ScorePositions<Element, kQueries, kVectors>(segment, first, scores);
    });
  }
  for (int q = 0; q < kQueries; ++q) {
    float* visible = scores[q] + segment.begins[q];
    const int count = segment.ends[q] - segment.begins[q];
    SoftmaxState& state = segment.states[q];
    state.best = Maximum(visible, count);
    state.total = Exponentiate(visible, count, state.best, 1, visible);
    // These values have been stored, so adding 0 times them changes nothing.
    for (int position = start; position < segment.begins[q]; ++position) scores[q][position] = 0;
    for (int position = segment.ends[q]; position < length; ++position) scores[q][position] = 0;
  }
  for (int first = 0; first < segment.padded_dim; first += kAttentionWidth) {
    WithConstant<kAttentionVectors>((segment.padded_dim - first) / kLanes, [&]<int kVectors>() {
      SumValues<Element, kQueries, kVectors>(segment, first, scores);
    });
  }
}

inline void Attend(const SegmentAttention& segment) {
  WithConstant<kQueryTile>(segment.count, [&]<int kQueries>() {
    if (segment.dtype == DType::kFloat32) return AttendTile<float, kQueries>(segment);
    if (segment.dtype == DType::kFloat8) return AttendTile<uint8_t, kQueries>(segment);
    AttendTile<uint16_t, kQueries>(segment);
  });
}

}  // namespace sluice::cpu::SLUICE_ISA
