// The matrix product. See PanelProduct for the layouts.
#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/vec.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr int kPanelRows = 2 * kLanes;
inline constexpr int kTileTokens = kAccumulators / 2;
// A tile's inputs for this many steps stay in L1 while it meets each panel.
inline constexpr int kDepthBlock = 256;
inline constexpr int kStreamAheadBytes = 2048;

template <DType kType>
inline constexpr size_t kStepBytes = kPanelRows * (kType == DType::kFloat32 ? 4 : 2);

template <DType kType>
SLUICE_INLINE void LoadStep(const std::byte* step, Vec& low_rows, Vec& high_rows) {
  if constexpr (kType == DType::kBFloat16) {
    // Word i holds row i in its low half and row kLanes + i in its high half.
    const Bits words = Load<Bits>(step);
    low_rows = reinterpret_cast<Vec>(words << 16);
    high_rows = reinterpret_cast<Vec>(words & 0xffff0000);
  } else if constexpr (kType == DType::kFloat16) {
    low_rows = LoadFloat16(step);
    high_rows = LoadFloat16(step + sizeof(Halves));
  } else {
    low_rows = Load(step);
    high_rows = Load(step + sizeof(Vec));
  }
}

// Takes the sums of one tile and kPanels panels from step `begin` to `end`. They rest in `out`
// between calls, which keeps every bit. Weights are prefetched kAheadBytes before their use.
template <DType kType, int kTokens, int kPanels, int kAheadBytes>
[[gnu::noinline]] void Accumulate(const PanelProduct& product, int tile, int panel, int begin,
                                  int end) {
  const size_t panel_bytes = product.depth * kStepBytes<kType>;
  const size_t out_stride = product.panels * kPanelRows;
  const int first_token = product.tile_starts[tile];
  const std::byte* step = product.weights + panel * panel_bytes + begin * kStepBytes<kType>;
  const float* x =
      product.inputs + static_cast<size_t>(first_token) * product.depth + begin * kTokens;
  float* out =
      product.out + (first_token - product.tile_starts[0]) * out_stride + panel * kPanelRows;

  Vec sums[kTokens][2 * kPanels];
  SLUICE_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    SLUICE_UNROLL
    for (int v = 0; v < 2 * kPanels; ++v) {
      sums[t][v] = begin == 0 ? Vec{} : Load(out + t * out_stride + v * kLanes);
    }
  }
  for (int k = begin; k < end; ++k, step += kStepBytes<kType>, x += kTokens) {
    SLUICE_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      SLUICE_UNROLL
      for (size_t line = 0; line < kStepBytes<kType>; line += 64) {
        __builtin_prefetch(step + p * panel_bytes + kAheadBytes + line, 0, 2);
      }
      Vec low_rows;
      Vec high_rows;
      LoadStep<kType>(step + p * panel_bytes, low_rows, high_rows);
      SLUICE_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        const Vec input = Broadcast(x[t]);
        sums[t][2 * p] = MultiplyAdd(low_rows, input, sums[t][2 * p]);
        sums[t][2 * p + 1] = MultiplyAdd(high_rows, input, sums[t][2 * p + 1]);
      }
    }
  }
  SLUICE_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    SLUICE_UNROLL
    for (int v = 0; v < 2 * kPanels; ++v) Store(sums[t][v], out + t * out_stride + v * kLanes);
  }
}

// Few tokens: memory is the limit, so read each weight once, from two panels at a time.
template <DType kType, int kTokens>
void MultiplyStreaming(const PanelProduct& product) {
  int panel = 0;
  for (; panel + 2 <= product.panels; panel += 2) {
    Accumulate<kType, kTokens, 2, kStreamAheadBytes>(product, 0, panel, 0, product.depth);
  }
  if (panel < product.panels) {
    Accumulate<kType, kTokens, 1, kStreamAheadBytes>(product, 0, panel, 0, product.depth);
  }
}

// Many tokens: arithmetic is the limit, so reuse a block of weights from cache for every tile
// while the next block arrives.
template <DType kType>
void MultiplyBlocked(const PanelProduct& product) {
  constexpr int kAheadBytes = kDepthBlock * kStepBytes<kType>;
  for (int begin = 0; begin < product.depth; begin += kDepthBlock) {
    const int end = Min(begin + kDepthBlock, product.depth);
    for (int tile = 0; tile < product.tiles; ++tile) {
      const int tokens = product.tile_starts[tile + 1] - product.tile_starts[tile];
      WithConstant<kTileTokens>(tokens, [&]<int kTokens>() {
        for (int panel = 0; panel < product.panels; ++panel) {
          Accumulate<kType, kTokens, 1, kAheadBytes>(product, tile, panel, begin, end);
        }
      });
    }
  }
}

template <DType kType>
void MultiplyAs(const PanelProduct& product) {
  const int tokens = product.tile_starts[product.tiles] - product.tile_starts[0];
  if (product.tiles > 1 || tokens > kTileTokens / 2) return MultiplyBlocked<kType>(product);
  WithConstant<kTileTokens / 2>(tokens,
                                [&]<int kTokens>() { MultiplyStreaming<kType, kTokens>(product); });
}

inline void Multiply(const PanelProduct& product) {
  switch (product.dtype) {
    case DType::kFloat32:
      return MultiplyAs<DType::kFloat32>(product);
    case DType::kFloat16:
      return MultiplyAs<DType::kFloat16>(product);
    case DType::kBFloat16:
      return MultiplyAs<DType::kBFloat16>(product);
  }
}

}  // namespace sluice::cpu::SLUICE_ISA
