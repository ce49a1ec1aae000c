// Attention for tiles of many queries: each warp takes 16 of them, over all keys and values. It
// runs a softmax over each segment and folds the segments in order. Where a row is split,
// FoldKernel does the same folding from memory, and the bits are the same.

#include "kernels/cuda/device/tile_attention.h"

namespace sluice::cuda {
namespace {

constexpr int kStages = 2;
static_assert(kTileQueries == 16 * kStageBlocks);

// Registers are scarce, so this many tiles of the folded sums, which are seldom used, stay in
// shared memory. More would leave an A100 room for only one block.
constexpr int kParkedTiles = 6;
struct alignas(16) ParkedTile {
  float sums[4];
};

template <typename Shared>
struct Folded : Softmax<Shared::kDimensions / 8 - kParkedTiles> {
  __device__ Folded() {
#pragma unroll
    for (int i = 0; i < kParkedTiles; ++i) Parked(i) = {};
  }

  __device__ static ParkedTile& Parked(int tile) {
    return SharedMemory<ParkedTile>()[kStages * Shared::kStageBytes / sizeof(ParkedTile) +
                                      tile * kAttentionThreads + threadIdx.x];
  }
  __device__ __forceinline__ float& Sum(int tile, int index) {
    return tile < kParkedTiles ? Parked(tile).sums[index] : this->sums[tile - kParkedTiles][index];
  }
};

template <typename Shared>
__device__ __forceinline__ void Attend(const AttentionArgs& args, const AttentionTile& tile,
                                       int kv_head) {
  constexpr int kTiles = Shared::kDimensions / 8;
  TileAttention<Shared> work(args, tile, kv_head, 16 * Warp());
  const auto stage_at = [](unsigned start) { return start / kStagePositions % kStages; };
  const bool has_queries = 16 * Warp() < tile.queries;
  const int begin = work.begin();
  BlockId next_block = work.OwnBlock(begin + kStagePositions);
  work.CopyStage(work.OwnBlock(begin), begin, stage_at(begin));
  work.LoadQueries();
  Softmax<kTiles> segment;
  Folded<Shared> folded;
  for (int start = begin; start < work.end(); start += kStagePositions) {
    const int next = start + kStagePositions;
    WaitForCopies<0>();
    __syncthreads();
    work.CopyStage(next_block, next, stage_at(next));
    next_block = work.OwnBlock(next + kStagePositions);
    if (!has_queries) continue;
    StageScores scores = {};
    work.Score(stage_at(start), 0, scores);
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      work.Mask(which, start, scores);
      work.Weigh(which, scores, segment);
    }
    work.AddValues(stage_at(start), 0, scores, segment);
    if (work.EndsSegment(start)) work.Fold(segment, folded);
  }
  work.template Store<kTiles>(0, folded);
}

template <typename Shared>
__global__ void __launch_bounds__(kAttentionThreads, 2)
    FlashAttentionKernel(const __grid_constant__ AttentionArgs args) {
  ReleaseNextAndAwaitEarlier();
  const int kv_heads = args.cache.kv_heads;
  for (int work = blockIdx.x; work < args.batch.counts->tiles * kv_heads; work += gridDim.x) {
    Attend<Shared>(args, args.batch.tiles[work / kv_heads], work % kv_heads);
    __syncthreads();  // The next tile's first copies overwrite a stage.
  }
}

// A block takes one head of a split row, and a thread one dimension.
__global__ void __launch_bounds__(128) FoldKernel(const AttentionArgs args) {
  const int splits = args.batch.counts->splits;
  SplitRow split =
      static_cast<int>(blockIdx.x) < splits ? args.batch.splits[blockIdx.x] : SplitRow{};
  ReleaseNextAndAwaitEarlier();
  const int heads = args.cache.query_heads;
  const int head_dim = args.cache.head_dim;
  const int head = blockIdx.y;
  for (int index = blockIdx.x; index < splits; index += gridDim.x) {
    if (index != static_cast<int>(blockIdx.x)) split = args.batch.splits[index];
    float best = kNoScore;
    float total = 0;
    float sum = 0;
#pragma unroll 8
    for (int i = 0; i < split.partials; ++i) {
      const size_t slot = split.first_partial + i * split.stride;
      const float* partial = args.partials + (slot * heads + head) * PartialFloats(head_dim);
      const Merger merge(best, partial[head_dim]);
      total = merge(total, partial[head_dim + 1]);
      sum = merge(sum, partial[threadIdx.x]);
    }
    StoreAs(args.out.dtype, sum * (1 / total), args.out.data,
            static_cast<size_t>(split.row) * args.out.stride() + head * head_dim + threadIdx.x);
  }
}

}  // namespace

void LaunchFlashAttention(Stream& stream, const AttentionArgs& args) {
  VisitStages(args.cache, [&]<typename Shared>(Shared) {
    Launch(stream, "FlashAttention", FlashAttentionKernel<Shared>,
           {dim3(args.batch.expected_tiles * args.cache.kv_heads), kAttentionThreads,
            kStages * Shared::kStageBytes + kParkedTiles * kAttentionThreads * sizeof(ParkedTile)},
           args);
  });
  LaunchThinAttention(stream, args);
  Launch(stream, "Fold", FoldKernel,
         {dim3(args.batch.expected_splits, args.cache.query_heads), args.cache.head_dim}, args);
}

}  // namespace sluice::cuda
