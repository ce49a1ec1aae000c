// The matrix product. See PanelProduct for the layouts.
#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/vec.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr int kTileTokens = kAccumulators / 2;
inline constexpr int kStreamingTokens = 12;
// A tile's inputs for this many steps stay in L1 while it meets each panel.
inline constexpr int kDepthBlock = 256;

template <DType kType>
inline constexpr size_t kStepBytes = kPanelRows * SizeOf(kType);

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
  } else if constexpr (kType == DType::kFloat8) {
    LoadSmallFloat8(step, low_rows, high_rows);
  } else {
    low_rows = Load(step);
    high_rows = Load(step + sizeof(Vec));
  }
}

// Stores the sum of the steps from `begin` on. FP8's is that of one block of its scales, and is
// scaled and added to those before.
template <DType kType>
SLUICE_INLINE void StoreSum(const PanelProduct& product, int panel, int begin, int vector, Vec sum,
                            float* out) {
  if constexpr (kType == DType::kFloat8) {
    const size_t block = product.scale_per_block ? begin / kFp8BlockColumns : 0;
    const std::byte* scales =
        product.weights + panel * product.panel_bytes + product.depth * kPanelRows;
    const Vec scale = Load(scales + (2 * block + vector) * sizeof(Vec)) * kFloat8OverFloat16;
    sum = MultiplyAdd(sum, scale, begin == 0 ? Vec{} : Load(out));
  }
  Store(sum, out);
}

// sums += `steps` steps of kPanels panels times a tile's inputs. Calls fetch(step) before each.
template <DType kType, int kTokens, int kPanels, typename Fetch>
SLUICE_INLINE void AddSteps(const std::byte* const (&weights)[kPanels], const float* x, int steps,
                            const Fetch& fetch, Vec (&sums)[kPanels][kTokens][2]) {
#pragma GCC unroll 2
  for (int k = 0; k < steps; ++k, x += kTokens) {
    fetch(k);
    SLUICE_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      Vec low_rows;
      Vec high_rows;
      LoadStep<kType>(weights[p] + k * kStepBytes<kType>, low_rows, high_rows);
      SLUICE_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        const Vec input = Broadcast(x[t]);
        sums[p][t][0] = MultiplyAdd(low_rows, input, sums[p][t][0]);
        sums[p][t][1] = MultiplyAdd(high_rows, input, sums[p][t][1]);
      }
    }
  }
}

// Calls visit(panel, token, vector).
template <int kTokens, int kPanels, typename Visit>
SLUICE_INLINE void ForEachSum(const Visit& visit) {
  SLUICE_UNROLL
  for (int i = 0; i < kPanels * kTokens * 2; ++i) visit(i / 2 / kTokens, i / 2 % kTokens, i % 2);
}

SLUICE_INLINE float* ResultAt(const PanelProduct& product, int token, int panel) {
  return product.out +
         (static_cast<size_t>(token - product.tile_starts[0]) * product.panels + panel) *
             kPanelRows;
}

SLUICE_INLINE const float* TileInputs(const PanelProduct& product, int tile, int step) {
  const int first = product.tile_starts[tile];
  return product.inputs + static_cast<size_t>(first) * product.depth +
         step * (product.tile_starts[tile + 1] - first);
}

// The steps that a panel takes at one turn, and those that fill a cache line.
template <DType kType>
inline constexpr int kTurnSteps = 8 * kCacheLine / kStepBytes<kType>;
template <DType kType>
inline constexpr int kLineSteps = Max(kCacheLine / kStepBytes<kType>, 1);

// Where sums rest between turns, which keeps every bit.
using RestingSums = Vec[kStreamingTokens][kStreams][2];

// Gives each panel `steps` steps with the tile whose sums rest from `token` on.
template <DType kType, int kTokens>
[[gnu::noinline]] void TakeTurns(const std::byte* weights, size_t spacing, int panels,
                                 const float* x, int steps, int token, RestingSums& resting) {
  // As many at once as have registers. The last panel stands in for any that are missing.
  constexpr int kPanels = kTokens == 1 ? kStreams : kTokens == 2 ? 2 : 1;
  for (int first = 0; first < panels; first += kPanels) {
    const std::byte* next[kPanels];
    for (int p = 0; p < kPanels; ++p) next[p] = weights + Min(first + p, panels - 1) * spacing;
    Vec sums[kPanels][kTokens][2];
    ForEachSum<kTokens, kPanels>(
        [&](int p, int t, int v) { sums[p][t][v] = resting[token + t][first + p][v]; });
    int k = 0;
    for (; k + kLineSteps<kType> <= steps; k += kLineSteps<kType>) {
      SLUICE_UNROLL
      for (const std::byte* line : next) Prefetch<kStepBytes<kType>>(line + kStreamAheadBytes);
      AddSteps<kType>(next, x + k * kTokens, kLineSteps<kType>, [](int) {}, sums);
      SLUICE_UNROLL
      for (const std::byte*& line : next) line += kLineSteps<kType> * kStepBytes<kType>;
    }
    AddSteps<kType>(next, x + k * kTokens, steps - k, [](int) {}, sums);
    ForEachSum<kTokens, kPanels>(
        [&](int p, int t, int v) { resting[token + t][first + p][v] = sums[p][t][v]; });
  }
}

// Few tokens: memory is the limit, so read each weight once, in several long streams.
template <DType kType>
void StreamPanels(const PanelProduct& product, PanelSet panels) {
  const int run = kType == DType::kFloat8 ? kFp8BlockColumns : product.depth;
  const int* const starts = product.tile_starts;
  const int tokens = starts[product.tiles] - starts[0];
  const int turn = tokens == 1 ? run : kTurnSteps<kType>;
  const std::byte* const weights = product.weights + panels.first * product.panel_bytes;
  for (int begin = 0; begin < product.depth; begin += run) {
    const int end = Min(begin + run, product.depth);
    RestingSums resting;
    __builtin_memset(resting, 0, tokens * sizeof(resting[0]));
    for (int k = begin; k < end; k += turn) {
      for (int tile = 0; tile < product.tiles; ++tile) {
        WithConstant<kTileTokens>(starts[tile + 1] - starts[tile], [&]<int kTokens>() {
          TakeTurns<kType, kTokens>(
              weights + k * kStepBytes<kType>, panels.spacing * product.panel_bytes, panels.count,
              TileInputs(product, tile, k), Min(turn, end - k), starts[tile] - starts[0], resting);
        });
      }
    }
    for (int p = 0; p < panels.count; ++p) {
      const int panel = panels.first + p * panels.spacing;
      for (int t = 0; t < tokens; ++t) {
        float* out = ResultAt(product, starts[0] + t, panel);
        for (int v = 0; v < 2; ++v) {
          StoreSum<kType>(product, panel, begin, v, resting[t][p][v], out + v * kLanes);
        }
      }
    }
  }
}

// Takes the sums of one tile and one panel from step `begin` to `end`. They rest in `out` between
// calls. Meanwhile it fetches `ahead_step` bytes for each step, from `ahead` on.
template <DType kType, int kTokens>
[[gnu::noinline]] void AddDepthBlock(const PanelProduct& product, int tile, int panel, int begin,
                                     int end, const std::byte* ahead, size_t ahead_step) {
  const size_t stride = product.panels * kPanelRows;
  float* const out = ResultAt(product, product.tile_starts[tile], panel);
  Vec sums[1][kTokens][2];
  ForEachSum<kTokens, 1>([&](int, int t, int v) {
    sums[0][t][v] =
        kType == DType::kFloat8 || begin == 0 ? Vec{} : Load(out + t * stride + v * kLanes);
  });
  AddSteps<kType>(
      {product.weights + panel * product.panel_bytes + begin * kStepBytes<kType>},
      TileInputs(product, tile, begin), end - begin,
      [&](int k) { PrefetchFar(ahead + k * ahead_step); }, sums);
  ForEachSum<kTokens, 1>([&](int, int t, int v) {
    StoreSum<kType>(product, panel, begin, v, sums[0][t][v], out + t * stride + v * kLanes);
  });
}

// Many tokens: arithmetic is the limit, so reuse a block of weights from cache for every tile. The
// tiles share the fetching of the next block, so that memory is never idle.
template <DType kType>
void MultiplyBlocked(const PanelProduct& product) {
  constexpr int kSteps = kType == DType::kFloat8 ? kFp8BlockColumns : kDepthBlock;
  const size_t ahead_step = (kStepBytes<kType> + product.tiles - 1) / product.tiles;
  for (int begin = 0; begin < product.depth; begin += kSteps) {
    const int end = Min(begin + kSteps, product.depth);
    // After the last block come the first of the next panels, which this thread may well get.
    const std::byte* next =
        product.weights +
        (end < product.depth ? end * kStepBytes<kType> : product.panels * product.panel_bytes);
    for (int tile = 0; tile < product.tiles; ++tile) {
      const int tokens = product.tile_starts[tile + 1] - product.tile_starts[tile];
      const std::byte* ahead = next + kSteps * kStepBytes<kType> * tile / product.tiles;
      WithConstant<kTileTokens>(tokens, [&]<int kTokens>() {
        for (int panel = 0; panel < product.panels; ++panel) {
          AddDepthBlock<kType, kTokens>(product, tile, panel, begin, end,
                                        ahead + panel * product.panel_bytes, ahead_step);
        }
      });
    }
  }
}

template <DType kType>
void MultiplyAs(const PanelProduct& product) {
  const int tokens = product.tile_starts[product.tiles] - product.tile_starts[0];
  if (tokens > kStreamingTokens) return MultiplyBlocked<kType>(product);
  ForEachPanelSet(product.panels, [&](PanelSet panels) { StreamPanels<kType>(product, panels); });
}

inline void Multiply(const PanelProduct& product) {
  switch (product.dtype) {
    case DType::kFloat32:
      return MultiplyAs<DType::kFloat32>(product);
    case DType::kFloat16:
      return MultiplyAs<DType::kFloat16>(product);
    case DType::kFloat8:
      return MultiplyAs<DType::kFloat8>(product);
    case DType::kBFloat16:
      return MultiplyAs<DType::kBFloat16>(product);
  }
}

}  // namespace sluice::cpu::SLUICE_ISA
