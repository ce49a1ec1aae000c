#include <algorithm>

#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/device/reduce.h"
#include "kernels/cuda/device/softmax.h"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 128;  // And the positions of a piece: a thread scores one.

struct Piece {
  size_t keys[kThreads];  // Offsets into the cache.
  float weights[kThreads];
  float reduction[kThreads / kWarpLanes];
};

// Shared memory holds a Piece, the query and the weighted sum of values.
template <typename Kv>
__global__ void __launch_bounds__(kThreads) GeneralAttentionKernel(const AttentionArgs args) {
  ReleaseNextAndAwaitEarlier();
  const BatchRow row = args.batch.rows[blockIdx.x];
  if (row.position < 0) return;
  const KvLayer& cache = args.cache;
  const auto* stored = static_cast<const Kv*>(cache.data);
  const int head_dim = cache.head_dim;
  const int head = blockIdx.y;
  const int thread = threadIdx.x;
  Piece& piece = *SharedMemory<Piece>();
  auto* query = reinterpret_cast<float*>(&piece + 1);
  float* sums = query + head_dim;
  const size_t first_input = static_cast<size_t>(blockIdx.x) * args.qkv.stride() + head * head_dim;
  for (int d = thread; d < head_dim; d += kThreads) {
    query[d] = LoadAs(args.qkv.dtype, args.qkv.data, first_input + d);
    sums[d] = 0;
  }

  float best = kNoScore;
  float total = 0;
  for (int start = std::max(0, row.position - args.window + 1); start <= row.position;
       start += kThreads) {
    __syncthreads();
    const int count = std::min(+kThreads, row.position + 1 - start);
    float score = -INFINITY;
    if (thread < count) {
      const int position = start + thread;
      const BlockId block = args.batch.tables[row.table + position / kBlockTokens];
      const size_t key = cache.KeyOffset(block, head / cache.group(), position);
      piece.keys[thread] = key;
      score = 0;
      for (int d = 0; d < head_dim; ++d) score = fmaf(query[d], ToFloat(stored[key + d]), score);
      score *= ScoreScale(head_dim);
    }
    const float piece_best = ReduceBlock(fmaxf(score, kNoScore), Largest{}, piece.reduction);
    const float weight = Exp2(score - piece_best);
    piece.weights[thread] = weight;
    const Merger merge(best, piece_best);
    // The reduction's barriers also publish the weights.
    total = merge(total, ReduceBlock(weight, Sum{}, piece.reduction));
    for (int d = thread; d < head_dim; d += kThreads) {
      const Kv* values = stored + cache.value_distance() + d;
      float sum = 0;
#pragma unroll 8
      for (int i = 0; i < count; ++i) {
        sum = fmaf(piece.weights[i], ToFloat(values[piece.keys[i]]), sum);
      }
      sums[d] = merge(sums[d], sum);
    }
  }
  const size_t first_output = static_cast<size_t>(blockIdx.x) * args.out.stride() + head * head_dim;
  for (int d = thread; d < head_dim; d += kThreads) {
    StoreAs(args.out.dtype, sums[d] / total, args.out.data, first_output + d);
  }
}

}  // namespace

void LaunchGeneralAttention(Stream& stream, const AttentionArgs& args) {
  const LaunchShape shape = {dim3(args.batch.row_count, args.cache.query_heads), kThreads,
                             sizeof(Piece) + 2 * args.cache.head_dim * sizeof(float)};
  const auto launch = [&]<typename Kv>(Kv) {
    Launch(stream, "GeneralAttention", GeneralAttentionKernel<Kv>, shape, args);
  };
  args.cache.dtype == DType::kFloat8 ? launch(Float8{}) : VisitType(args.cache.dtype, launch);
}

}  // namespace sluice::cuda
