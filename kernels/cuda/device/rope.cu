#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/device/reduce.h"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kHeadsPerThread = 4;  // They share one sine and cosine.

// Normalizes each query and key head in place, with a warp for each.
template <typename T>
__global__ void __launch_bounds__(kThreads) HeadNormKernel(const RopeArgs args) {
  ReleaseNextAndAwaitEarlier();
  const KvLayer& cache = args.cache;
  const int head = blockIdx.y * (kThreads / kWarpLanes) + Warp();
  if (head >= cache.query_heads + cache.kv_heads) return;
  T* values = RowOf<T>(args.qkv, blockIdx.x) + head * cache.head_dim;
  const float* gain = head < cache.query_heads ? args.query_gain : args.key_gain;
  float squares = 0;
  for (int d = Lane(); d < cache.head_dim; d += kWarpLanes) {
    squares = fmaf(ToFloat(values[d]), ToFloat(values[d]), squares);
  }
  const float scale = 1 / sqrtf(ReduceLanes(squares, Sum{}) / cache.head_dim + args.epsilon);
  for (int d = Lane(); d < cache.head_dim; d += kWarpLanes) {
    values[d] = FromFloat<T>(ToFloat(values[d]) * scale * gain[d]);
  }
}

__device__ __forceinline__ void StoreInCache(const KvLayer& cache, float value, size_t index) {
  if (cache.dtype != DType::kFloat8) return StoreAs(cache.dtype, value, cache.data, index);
  static_cast<Float8*>(cache.data)[index] = FromFloat<Float8>(value);
}

// A thread takes one pair of dimensions. Those past the rotated ones pair with their neighbours.
template <typename T>
__global__ void __launch_bounds__(kThreads) RopeAndStoreKernel(const RopeArgs args) {
  ReleaseNextKernel();
  const KvLayer& cache = args.cache;
  const int item = blockIdx.y * kThreads + threadIdx.x;
  const int pair = item % (cache.head_dim / 2);
  const int first_head = item / (cache.head_dim / 2) * kHeadsPerThread;
  const int first_value_head = cache.query_heads + cache.kv_heads;
  const int heads = first_value_head + cache.kv_heads;
  const bool rotated = pair < args.frequencies.cols;
  const int first = rotated ? pair : 2 * pair;
  const int second = rotated ? pair + args.frequencies.cols : first + 1;

  const float frequency = rotated ? RowOf<float>(args.frequencies, 0)[pair] : 0;
  const BatchRow row = args.batch.rows[blockIdx.x];
  float sine = 0;
  float cosine = 1;
  sincosf(static_cast<float>(row.position) * frequency, &sine, &cosine);
  sine *= args.scale;
  cosine *= args.scale;
  AwaitEarlierKernel();
  if (row.position < 0) return;

  T* qkv = RowOf<T>(args.qkv, blockIdx.x);
  float2 pairs[kHeadsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kHeadsPerThread; ++i) {
    const int start = (first_head + i) * cache.head_dim;
    if (first_head + i < heads)
      pairs[i] = {ToFloat(qkv[start + first]), ToFloat(qkv[start + second])};
  }
#pragma unroll
  for (int i = 0; i < kHeadsPerThread; ++i) {
    const int head = first_head + i;
    if (head >= heads) break;
    float2 x = pairs[i];
    if (rotated && head < first_value_head) {
      x = {fmaf(x.x, cosine, -x.y * sine), fmaf(x.y, cosine, x.x * sine)};
    }
    if (head < cache.query_heads) {
      qkv[head * cache.head_dim + first] = FromFloat<T>(x.x);
      qkv[head * cache.head_dim + second] = FromFloat<T>(x.y);
      continue;
    }
    const bool value = head >= first_value_head;
    const int kv_head = head - (value ? first_value_head : cache.query_heads);
    const size_t start =
        cache.KeyOffset(row.block, kv_head, row.position) + (value ? cache.value_distance() : 0);
    StoreInCache(cache, x.x, start + first);
    StoreInCache(cache, x.y, start + second);
  }
}

}  // namespace

void LaunchRopeAndStore(Stream& stream, const RopeArgs& args) {
  const KvLayer& cache = args.cache;
  const int items =
      CeilDiv(cache.query_heads + 2 * cache.kv_heads, kHeadsPerThread) * (cache.head_dim / 2);
  VisitType(args.qkv.dtype, [&]<typename T>(T) {
    if (args.query_gain != nullptr) {
      const int blocks = CeilDiv(cache.query_heads + cache.kv_heads, kThreads / kWarpLanes);
      Launch(stream, "HeadNorm", HeadNormKernel<T>, {dim3(args.batch.row_count, blocks), kThreads},
             args);
    }
    Launch(stream, "RopeAndStore", RopeAndStoreKernel<T>,
           {dim3(args.batch.row_count, CeilDiv(items, kThreads)), kThreads}, args);
  });
}

}  // namespace sluice::cuda
