// The arithmetic of attention on tensor cores. The kernels for prompts and for decoding divide it
// among warps in different ways, and a query's bits are the same in both.
//
// A warp has 16 queries, which are the heads of a KV head's group in consecutive rows, so each key
// is read once for the whole group. A thread has a share of two of them, `which` 0 and 1.
#pragma once

#include <algorithm>

#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/device/kv_stages.h"
#include "kernels/cuda/device/softmax.h"

namespace sluice::cuda {

inline constexpr int kAttentionThreads = kStageBlocks * kWarpLanes;

// A thread's share of a softmax, with kTiles × 8 dimensions in the layout of Mma's sums.
template <int kTiles>
struct Softmax {
  float best[2] = {kNoScore, kNoScore};
  float total[2] = {};
  float sums[kTiles][4] = {};
};

using StageScores = float[kStagePositions / 8][4];

template <typename Shared>
class TileAttention {
 public:
  static constexpr int kHeadDim = Shared::kDimensions;

  // The warp's queries start at the tile's `first_query`.
  __device__ TileAttention(const AttentionArgs& args, const AttentionTile& tile, int kv_head,
                           int first_query)
      : args_(args),
        tile_(tile),
        end_(tile.end),
        table_(tile.table),
        kv_head_(kv_head),
        first_query_(first_query) {}

  // A stage that a window hides from every query would change nothing.
  __device__ __forceinline__ int begin() const {
    const int oldest = tile_.first_position + tile_.first_query / args_.cache.group();
    return std::max(tile_.begin, oldest - args_.window + 1) / kStagePositions * kStagePositions;
  }
  __device__ int end() const { return end_; }
  __device__ bool EndsSegment(int start) const {
    return (start + kStagePositions) % kSegmentPositions == 0 || start + kStagePositions >= end_;
  }

  __device__ __forceinline__ BlockId BlockAt(int position) const {
    return position < end_
               ? args_.batch.tables[table_ + static_cast<unsigned>(position) / kBlockTokens]
               : 0;
  }
  __device__ __forceinline__ const typename Shared::Stored* KeysOf(BlockId block) const {
    return static_cast<const typename Shared::Stored*>(args_.cache.data) +
           args_.cache.KeyOffset(block, kv_head_, 0);
  }

  // The KV block that this warp copies for the stage at `start`.
  __device__ BlockId OwnBlock(int start) const { return BlockAt(start + Warp() * kBlockTokens); }
  // Makes a group of copies, which is empty past the end.
  __device__ __forceinline__ void CopyStage(BlockId block, int start, int stage) const {
    if (start < end_) Shared::CopyBlock(KeysOf(block), end_ - start - Warp() * kBlockTokens, stage);
    CommitCopies();
  }

  __device__ __forceinline__ void LoadQueries() {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Query query = QueryAt(which);
      last_seen_[which] = query.position;
      const Kv* head = RowOf<Kv>(args_.qkv, query.row) + query.head * kHeadDim;
#pragma unroll
      for (int i = 0; i < kHeadDim / 8; ++i) {
        const Kv* pair = head + i / 2 * 16 + Shared::PairStart(i % 2);
        queries_[i / 2][i % 2 * 2 + which] =
            query.real ? *reinterpret_cast<const uint32_t*>(pair) : 0;
      }
    }
    if ((args_.qkv.dtype == DType::kFloat16) == std::is_same_v<Kv, Half>) return;
#pragma unroll
    for (int i = 0; i < kHeadDim / 4; ++i) {
      const float2 pair = UnpackPair<OtherType>(queries_[i / 4][i % 4]);
      queries_[i / 4][i % 4] = PackPair(Kv{}, pair.x, pair.y);
    }
  }

  // Adds the products with kTiles × 8 keys of a stage.
  template <int kTiles>
  __device__ __forceinline__ void Score(int stage, int first_block,
                                        float (&scores)[kTiles][4]) const {
#pragma unroll
    for (int d = 0; d < kHeadDim / 32; ++d) {
#pragma unroll
      for (int block = 0; block < kTiles / 2; ++block) {
        uint32_t keys[2][4];
        Shared::LoadKeys(stage, first_block + block, 32 * d, keys);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          Mma(Kv{}, scores[2 * block + i % 2], queries_[2 * d + i / 2], keys[i % 2][i / 2 * 2],
              keys[i % 2][i / 2 * 2 + 1]);
        }
      }
    }
  }

  // Scales a query's scores for the positions from `first` on, and hides what it does not see.
  template <int kTiles>
  __device__ __forceinline__ void Mask(int which, int first, float (&scores)[kTiles][4]) const {
    const float scale = ScoreScale(kHeadDim);
    const int newest = last_seen_[which] - first - Lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      float& score = scores[i / 2][2 * which + i % 2];
      const unsigned age = newest - (i / 2 * 8 + i % 2);  // Huge for a later position.
      score = age < static_cast<unsigned>(args_.window) ? score * scale : -INFINITY;
    }
  }

  // Turns a query's scores into weights, and rescales the segment to the new highest score. The
  // segment's total is this thread's share.
  template <int kTiles>
  __device__ __forceinline__ static void Weigh(int which, StageScores& scores,
                                               Softmax<kTiles>& segment) {
    float best = segment.best[which];
#pragma unroll
    for (int i = 0; i < kStagePositions / 4; ++i) {
      best = fmaxf(best, scores[i / 2][2 * which + i % 2]);
    }
    best = ReduceLanes<4>(best, Largest{});
    const float keep = Exp2(segment.best[which] - best);
    segment.best[which] = best;
    segment.total[which] *= keep;
#pragma unroll
    for (int i = 0; i < kStagePositions / 4; ++i) {
      float& score = scores[i / 2][2 * which + i % 2];
      score = Exp2(score - best);
      segment.total[which] += score;
    }
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) segment.sums[i / 2][2 * which + i % 2] *= keep;
  }

  // For the dimensions from `first` on.
  template <int kTiles>
  __device__ __forceinline__ static void AddValues(int stage, int first, const StageScores& weights,
                                                   Softmax<kTiles>& segment) {
#pragma unroll
    for (int block = 0; block < kStageBlocks; block += 2) {
      // Two tiles of Mma's sums have the layout of its first operand.
      uint32_t packed[2][4];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float* pair = &weights[2 * block + i / 2][i % 2 * 2];
        packed[i / 4][i % 4] = PackPair(Kv{}, pair[0], pair[1]);
      }
#pragma unroll
      for (int d = 0; d < kTiles / 2; ++d) {
        uint32_t values[2][4];
        Shared::LoadValues(stage, block, first + 16 * d, values);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          Mma(Kv{}, segment.sums[2 * d + i % 2], packed[i / 2], values[i / 2][i % 2 * 2],
              values[i / 2][i % 2 * 2 + 1]);
        }
      }
    }
  }

  // Folds a finished segment into the earlier ones, and clears it. `folded` has `best`, `total` and
  // Sum(tile, index).
  template <int kTiles, typename Folded>
  __device__ __forceinline__ static void Fold(Softmax<kTiles>& segment, Folded& folded) {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Merger merge(folded.best[which], segment.best[which]);
      folded.total[which] = merge(folded.total[which], ReduceLanes<4>(segment.total[which], Sum{}));
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        float& sum = folded.Sum(i / 2, 2 * which + i % 2);
        sum = merge(sum, segment.sums[i / 2][2 * which + i % 2]);
      }
    }
    segment = {};
  }

  // Writes kTiles × 8 dimensions from `first` on, of the output or of a partial result.
  template <int kTiles, typename Folded>
  __device__ __forceinline__ void Store(int first, Folded& folded) const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Query query = QueryAt(which);
      if (!query.real) continue;
      const auto for_each_pair = [&](const auto& store) {
#pragma unroll
        for (int i = 0; i < kTiles; ++i) {
          const int dimension = first + i / 2 * 16 + Shared::PairStart(i % 2);
          if constexpr (Shared::kFp8) {
            store(dimension, folded.Sum(i & ~1, 2 * which + i % 2),
                  folded.Sum(i | 1, 2 * which + i % 2));
          } else {
            store(dimension, folded.Sum(i, 2 * which), folded.Sum(i, 2 * which + 1));
          }
        }
      };
      if (tile_.partial < 0) {
        Kv* head = RowOf<Kv>(args_.out, query.row) + query.head * kHeadDim;
        const float scale = 1 / folded.total[which];
        for_each_pair([&](int dimension, float low, float high) {
          *reinterpret_cast<uint32_t*>(head + dimension) =
              args_.out.dtype == DType::kFloat16 ? PackPair(Half{}, low * scale, high * scale)
                                                 : PackPair(BFloat16{}, low * scale, high * scale);
        });
        continue;
      }
      const size_t slot = tile_.partial + query.row - tile_.first_row;
      auto* pairs = reinterpret_cast<float2*>(
          args_.partials + (slot * args_.cache.query_heads + query.head) * PartialFloats(kHeadDim));
      for_each_pair(
          [&](int dimension, float low, float high) { pairs[dimension / 2] = {low, high}; });
      if (first == 0 && Lane() % 4 == 0) {
        pairs[kHeadDim / 2] = {folded.best[which], folded.total[which]};
      }
    }
  }

 private:
  using Kv = typename Shared::Value;
  using OtherType = std::conditional_t<std::is_same_v<Kv, Half>, BFloat16, Half>;

  struct Query {
    bool real;
    int row;
    int head;
    int position;  // The last that it sees.
  };

  __device__ __forceinline__ Query QueryAt(int which) const {
    const int index = first_query_ + 8 * which + Lane() / 4;
    const int group = args_.cache.group();
    const int query = tile_.first_query + index;
    return {index < tile_.queries, tile_.first_row + query / group,
            kv_head_ * group + query % group, tile_.first_position + query / group};
  }

  const AttentionArgs& args_;
  const AttentionTile& tile_;  // What only the end needs is read again there.
  const int end_;
  const int table_;
  const int kv_head_;
  const int first_query_;
  int last_seen_[2];
  uint32_t queries_[kHeadDim / 16][4];
};

}  // namespace sluice::cuda
