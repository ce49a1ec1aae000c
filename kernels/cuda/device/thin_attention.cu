// Attention for tiles of at most 16 queries, as in decoding, where memory is the limit. All warps
// take the same queries. Each scores its own block of a stage, they exchange the scores, and each
// sums its own dimensions of the values.

#include "kernels/cuda/device/tile_attention.h"

namespace sluice::cuda {
namespace {

// With more work than this, memory is busy anyway.
constexpr int kMostPrefetchedSegments = 256;

// For each of two stages, two queries of a thread, and each block: the thread's four scores.
using Exchange = float4[2][2][kStageBlocks][kWarpLanes];

template <int kTiles>
struct Folded : Softmax<kTiles> {
  __device__ float& Sum(int tile, int index) { return this->sums[tile][index]; }
};

template <typename Shared>
class ThinAttention {
 public:
  static constexpr int kStages = Shared::kFp8 ? 3 : 2;
  static constexpr size_t kSharedBytes = kStages * Shared::kStageBytes + sizeof(Exchange);

  __device__ ThinAttention(const AttentionArgs& args, int work)
      : ThinAttention(args, args.batch.tiles[args.batch.counts->tiles + work / args.cache.kv_heads],
                      work % args.cache.kv_heads) {}

  // Has the first segment on its way to the L2 cache.
  __device__ __forceinline__ void PrefetchSegment() const {
    const int position = work_.begin() + threadIdx.x * kBlockTokens;
    if (threadIdx.x >= kSegmentPositions / kBlockTokens || position >= work_.end()) return;
    Prefetch(work_.KeysOf(work_.BlockAt(position)),
             2 * kBlockTokens * Shared::kDimensions * sizeof(typename Shared::Stored));
  }

  __device__ __forceinline__ void Run() {
    constexpr int kAhead = (kStages - 1) * kStagePositions;
    const int begin = work_.begin();
    BlockId blocks[kStages];
#pragma unroll
    for (int i = 0; i < kStages; ++i) blocks[i] = work_.OwnBlock(begin + i * kStagePositions);
#pragma unroll
    for (int i = 0; i < kStages - 1; ++i)
      work_.CopyStage(blocks[i], begin + i * kStagePositions, i);
    work_.LoadQueries();
    BlockId next_block = blocks[kStages - 1];
    int free_stage = kStages - 1;
    for (int start = begin; start < work_.end(); start += kStagePositions) {
      const int stage = free_stage + 1 == kStages ? 0 : free_stage + 1;
      WaitForCopies<kStages - 2>();
      __syncwarp();
      ScoreOwnBlock(stage, start);
      __syncthreads();
      work_.CopyStage(next_block, start + kAhead, free_stage);
      next_block = work_.OwnBlock(start + kAhead + kStagePositions);
      free_stage = stage;
      if (Sums()) SumOwnDimensions(stage, start);
    }
    if (Sums()) work_.template Store<kTiles>(FirstDimension(), folded_);
  }

 private:
  static constexpr int kTiles = 2 * CeilDiv(Shared::kDimensions / 16, kStageBlocks);

  __device__ ThinAttention(const AttentionArgs& args, const AttentionTile& tile, int kv_head)
      : work_(args, tile, kv_head, 0), both_queries_(tile.queries > 8) {}

  __device__ static int FirstDimension() { return 8 * kTiles * Warp(); }
  __device__ static bool Sums() {
    return 8 * kTiles * kStageBlocks == Shared::kDimensions ||
           FirstDimension() < Shared::kDimensions;
  }
  __device__ static float4& Exchanged(unsigned start, int which, int block) {
    auto& exchange =
        *reinterpret_cast<Exchange*>(SharedMemory<char>() + kStages * Shared::kStageBytes);
    return exchange[start / kStagePositions % 2][which][block][Lane()];
  }

  __device__ __forceinline__ void ScoreOwnBlock(int stage, int start) const {
    float scores[2][4] = {};
    work_.Score(stage, Warp(), scores);
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      if (which == 1 && !both_queries_) break;
      work_.Mask(which, start + Warp() * kBlockTokens, scores);
      Exchanged(start, which, Warp()) = {scores[0][2 * which], scores[0][2 * which + 1],
                                         scores[1][2 * which], scores[1][2 * which + 1]};
    }
  }

  __device__ __forceinline__ void SumOwnDimensions(int stage, int start) {
    StageScores scores = {};
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      if (which == 1 && !both_queries_) break;
#pragma unroll
      for (int block = 0; block < kStageBlocks; ++block) {
        const float4 four = Exchanged(start, which, block);
        scores[2 * block][2 * which] = four.x;
        scores[2 * block][2 * which + 1] = four.y;
        scores[2 * block + 1][2 * which] = four.z;
        scores[2 * block + 1][2 * which + 1] = four.w;
      }
      work_.Weigh(which, scores, segment_);
    }
    work_.AddValues(stage, FirstDimension(), scores, segment_);
    if (work_.EndsSegment(start)) work_.Fold(segment_, folded_);
  }

  TileAttention<Shared> work_;
  const bool both_queries_;
  Softmax<kTiles> segment_;
  Folded<kTiles> folded_;
};

template <typename Attention>
__global__ void __launch_bounds__(kAttentionThreads, kThinBlocksPerMultiprocessor)
    ThinAttentionKernel(const __grid_constant__ AttentionArgs args) {
  // No kernel writes the batch's tables.
  const int works = args.batch.counts->thin_tiles * args.cache.kv_heads;
  const bool has_work = static_cast<int>(blockIdx.x) < works;
  if (!has_work && blockIdx.x > 0) return;  // Which makes room for the next kernel.
  if (has_work && works <= kMostPrefetchedSegments) Attention(args, blockIdx.x).PrefetchSegment();
  ReleaseNextAndAwaitEarlier();
  for (int work = blockIdx.x; work < works; work += gridDim.x) {
    Attention(args, work).Run();
    __syncthreads();  // The next tile's first copies overwrite a stage.
  }
}

}  // namespace

void LaunchThinAttention(Stream& stream, const AttentionArgs& args) {
  VisitStages(args.cache, [&]<typename Shared>(Shared) {
    using Attention = ThinAttention<Shared>;
    Launch(stream, "ThinAttention", ThinAttentionKernel<Attention>,
           {dim3(args.batch.expected_thin_tiles * args.cache.kv_heads), kAttentionThreads,
            Attention::kSharedBytes},
           args);
  });
}

}  // namespace sluice::cuda
