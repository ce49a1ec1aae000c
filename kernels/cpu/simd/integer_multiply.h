// The product with weights that have integer codes. See IntegerProduct and block_format.h.
#pragma once

#include "kernels/cpu/block_format.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/integer_tile.h"

namespace sluice::cpu::SLUICE_ISA {

// As many as leave the partial sums in registers. Totals change seldom, so some may rest in memory.
inline constexpr int kIntegerTileTokens = kHasQuadDots ? 6 : 4;
// The tokens that meet a stretch once it is unpacked. Their inputs and sums share L1 with it.
inline constexpr int kPassTokens = 16 * kIntegerTileTokens;

template <Encoding kEncoding>
inline constexpr int kBlockSpans = kFormatOf<kEncoding>.weights / kSpanValues;
template <Encoding kEncoding>
inline constexpr size_t kBlockBytes = kFormatOf<kEncoding>.bytes * kPanelRows;
template <Encoding kEncoding>
inline constexpr size_t kSpanBytes = kBlockBytes<kEncoding> / kBlockSpans<kEncoding>;

// Turns a token's sums of codes into LLM.int8()'s results.
inline void FinishInt8(const IntegerProduct& product, int token) {
  using Stored = const InputStretch<Encoding::kInt8>;
  const int blocks = BlocksIn<Encoding::kInt8>(product.depth);
  const size_t row = product.first_token + token;
  const TokenBlocks<Encoding::kInt8, Stored> inputs = {static_cast<Stored*>(product.inputs) + row,
                                                       static_cast<size_t>(product.all_tokens)};
  const int outputs = product.panels * kPanelRows;
  float* out = product.out + token * outputs;
  const auto field = [&](size_t offset, int output) {
    return product.weights + output / kPanelRows * product.panel_bytes + offset * kPanelRows +
           output % kPanelRows * sizeof(uint32_t);
  };
  for (int i = 0; i < outputs; i += kLanes) Store(Load(out + i) * inputs[0].scale, out + i);
  for (int block = 0; block < blocks; ++block) {
    for (uint32_t left = inputs[block].outliers; left != 0; left &= left - 1) {
      const size_t column = block * kSpanValues + __builtin_ctz(left);
      const Vec outlier = Broadcast(product.x[row * product.depth + column]);
      for (int i = 0; i < outputs; i += kLanes) {
        const Bits codes = Load<Bits>(field(column / 4 * 4, i)) >> column % 4 * 8 & 255;
        Store(MultiplyAdd(ToFloats(codes - 128), outlier, Load(out + i)), out + i);
      }
    }
  }
  for (int i = 0; i < outputs; i += kLanes) {
    Store(Load(out + i) * (Load(field(blocks * kSpanValues, i)) / 127), out + i);
  }
}

template <Encoding kEncoding>
SLUICE_INLINE const InputStretch<kEncoding>* InputsAt(const IntegerProduct& product, size_t stretch,
                                                      int token) {
  return static_cast<const InputStretch<kEncoding>*>(product.inputs) +
         stretch * product.all_tokens + product.first_token + token;
}

template <Encoding kEncoding>
SLUICE_INLINE void StoreSums(const IntegerProduct& product, int panel, int token,
                             const Bits* sums) {
  float* out = product.out + (static_cast<size_t>(token) * product.panels + panel) * kPanelRows;
  for (int v = 0; v < kPanelVectors; ++v) {
    Store(IsGguf(kEncoding) ? As<Vec>(sums[v]) : ToFloats(sums[v]), out + v * kLanes);
  }
}

// One tile of tokens: memory is the limit, so the panels take turns at every span.
template <Encoding kEncoding, int kTokens>
[[gnu::noinline, gnu::flatten]] void StreamPanels(const IntegerProduct& product, PanelSet panels) {
  using Tile = IntegerTile<kEncoding, kTokens, Levels::kUnpack>;
  constexpr unsigned kBlocks = kStretchBlocks<kEncoding>;
  const size_t spacing = panels.spacing * product.panel_bytes;
  const std::byte* weights = product.weights + panels.first * product.panel_bytes;
  const unsigned blocks = BlocksIn<kEncoding>(product.depth);
  typename Tile::Each sums[kStreams] = {};
  for (unsigned block = 0; block < blocks; ++block, weights += kBlockBytes<kEncoding>) {
    const auto* inputs = InputsAt<kEncoding>(product, block / kBlocks, 0);
    const auto each_panel = [&](const auto& visit) {
#pragma GCC unroll 1
      for (int p = 0; p < panels.count; ++p) {
        visit(Tile(weights + p * spacing, nullptr, inputs, block % kBlocks), p);
      }
    };
    const auto prefetch = [&](int p, int span) {
      Prefetch<kSpanBytes<kEncoding>>(weights + p * spacing + span * kSpanBytes<kEncoding> +
                                      kStreamAheadBytes);
    };
    if constexpr (kBlockSpans<kEncoding> == 1) {
      each_panel([&](const Tile& tile, int p) {
        typename Tile::Scales scales;
        typename Tile::Each totals = {};
        prefetch(p, 0);
        tile.UnpackScales(scales);
        tile.AddSpan(0, scales, totals);
        tile.Finish(scales, totals, sums[p]);
      });
    } else {
      typename Tile::Scales scales[kStreams];
      typename Tile::Each totals[kStreams];
      each_panel([&](const Tile& tile, int p) {
        tile.UnpackScales(scales[p]);
        Tile::Clear(totals[p]);
      });
#pragma GCC unroll 1
      for (int span = 0; span < kBlockSpans<kEncoding>; ++span) {
        each_panel([&](const Tile& tile, int p) {
          prefetch(p, span);
          tile.AddSpan(span, scales[p], totals[p]);
        });
      }
      each_panel([&](const Tile& tile, int p) { tile.Finish(scales[p], totals[p], sums[p]); });
    }
  }
  for (int p = 0; p < panels.count; ++p) {
    for (int t = 0; t < kTokens; ++t) {
      StoreSums<kEncoding>(product, panels.first + p * panels.spacing, t, sums[p][t]);
    }
  }
}

// A stretch of one panel, on its way through all tiles of a pass.
template <Encoding kEncoding>
struct Stretch {
  const std::byte* weights;
  int blocks;
  // The tiles share the fetching of later weights, so that memory is never idle. Each moves `ahead`
  // on by `ahead_step` bytes for each cache line that it uses.
  const std::byte* ahead;
  size_t ahead_step;
  BlockScales<kEncoding> scales[kStretchBlocks<kEncoding>];
  KeptLevels<kEncoding> levels[kStretchBlocks<kEncoding>];
};

template <Encoding kEncoding, int kTokens, Levels kLevels>
[[gnu::noinline, gnu::flatten]] void AddTiles(Stretch<kEncoding>& __restrict stretch,
                                              const InputStretch<kEncoding>* __restrict inputs,
                                              int tiles, PanelSums* __restrict sums) {
  using Tile = IntegerTile<kEncoding, kTokens, kLevels>;
  const int blocks = kStretchBlocks<kEncoding> == 1 ? 1 : stretch.blocks;
  const std::byte* const weights = stretch.weights;
  const std::byte* ahead = stretch.ahead;
  const size_t step = stretch.ahead_step;
  for (; tiles > 0; --tiles, inputs += kTokens, sums += kTokens) {
#pragma GCC unroll 1
    for (int block = 0; block < blocks; ++block) {
      const Tile tile(weights + block * kBlockBytes<kEncoding>, &stretch.levels[block], inputs,
                      block);
      if constexpr (kLevels != Levels::kKept) tile.UnpackScales(stretch.scales[block]);
      typename Tile::Each totals = {};
#pragma GCC unroll 1
      for (int span = 0; span < kBlockSpans<kEncoding>; ++span) {
        // With two tiles or more, each has at most half of the lines.
        SLUICE_UNROLL
        for (size_t line = 0; line * kCacheLine < kSpanBytes<kEncoding>; line += 2) {
          Prefetch(ahead + line * step);
        }
        ahead += kSpanBytes<kEncoding> * step / kCacheLine;
        tile.AddSpan(span, stretch.scales[block], totals);
      }
      tile.Finish(stretch.scales[block], totals, sums);
    }
  }
  stretch.ahead = ahead;
}

// Several tiles: arithmetic is the limit, so the first unpacks each stretch for the others.
template <Encoding kEncoding>
void MultiplyPass(const IntegerProduct& product, int panel, int first_token, int tokens) {
  constexpr int kTile = kIntegerTileTokens;
  constexpr int kBlocks = kStretchBlocks<kEncoding>;
  const int tiles = (tokens + kTile - 1) / kTile;
  const int last = (tiles - 1) * kTile;
  PanelSums sums[kPassTokens];
  __builtin_memset(sums, 0, tokens * sizeof(PanelSums));
  Stretch<kEncoding> stretch;
  stretch.weights = product.weights + panel * product.panel_bytes;
  stretch.ahead_step = (kCacheLine + tiles - 1) / tiles;
  const int blocks = BlocksIn<kEncoding>(product.depth);
  for (int block = 0; block < blocks; block += kBlocks) {
    const auto* inputs = InputsAt<kEncoding>(product, block / kBlocks, first_token);
    stretch.blocks = Min(kBlocks, blocks - block);
    stretch.ahead = stretch.weights + kBlocks * kBlockBytes<kEncoding> + kStreamAheadBytes;
    AddTiles<kEncoding, kTile, Levels::kUnpackAndKeep>(stretch, inputs, 1, sums);
    AddTiles<kEncoding, kTile, Levels::kKept>(stretch, inputs + kTile, tiles - 2, sums + kTile);
    WithConstant<kTile>(tokens - last, [&]<int kTokens>() {
      AddTiles<kEncoding, kTokens, Levels::kKept>(stretch, inputs + last, 1, sums + last);
    });
    stretch.weights += kBlocks * kBlockBytes<kEncoding>;
  }
  for (int t = 0; t < tokens; ++t) StoreSums<kEncoding>(product, panel, first_token + t, sums[t]);
}

template <Encoding kEncoding>
void MultiplyIntegersAs(const IntegerProduct& product) {
  constexpr int kTile = kIntegerTileTokens;
  if (product.tokens <= kTile) {
    return WithConstant<kTile>(product.tokens, [&]<int kTokens>() {
      ForEachPanelSet(product.panels,
                      [&](PanelSet panels) { StreamPanels<kEncoding, kTokens>(product, panels); });
    });
  }
  // Passes of nearly equal size, so that each has several tiles.
  const int tiles = (product.tokens + kTile - 1) / kTile;
  const int passes = (product.tokens + kPassTokens - 1) / kPassTokens;
  for (int pass = 0; pass < passes; ++pass) {
    const int first = tiles * pass / passes * kTile;
    const int end = Min(tiles * (pass + 1) / passes * kTile, product.tokens);
    for (int panel = 0; panel < product.panels; ++panel) {
      MultiplyPass<kEncoding>(product, panel, first, end - first);
    }
  }
}

inline void MultiplyIntegers(const IntegerProduct& product) {
  WithIntegerEncoding(product.encoding,
                      [&]<Encoding kEncoding>() { MultiplyIntegersAs<kEncoding>(product); });
  if (product.encoding == Encoding::kInt8) {
    for (int token = 0; token < product.tokens; ++token) FinishInt8(product, token);
  }
}

}  // namespace sluice::cpu::SLUICE_ISA
