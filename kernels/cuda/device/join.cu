#include "kernels/cuda/device/join.h"
#include "kernels/cuda/device/numbers.h"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 256;

template <typename T>
__global__ void __launch_bounds__(kThreads) OrderedSumKernel(const OrderedSumArgs args) {
  ReleaseNextAndAwaitEarlier();
  const size_t first = 4 * (static_cast<size_t>(blockIdx.x) * kThreads + threadIdx.x);
  if (first >= args.values) return;
  float4 sum = LoadFour(static_cast<const T*>(args.terms[0]) + first);
#pragma unroll
  for (int rank = 1; rank < kMostRanks; ++rank) {
    if (args.terms[rank] == nullptr) break;
    const float4 term = LoadFour(static_cast<const T*>(args.terms[rank]) + first);
    sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
  }
#pragma unroll
  for (int rank = 0; rank < kMostRanks; ++rank) {
    if (args.sums[rank] == nullptr) break;
    StoreFour(sum, static_cast<T*>(args.sums[rank]) + first);
  }
}

// A thread for each value, since a part may start at any column. blockIdx.x is the row.
__global__ void __launch_bounds__(kThreads) ConcatenateKernel(const ConcatenateArgs args) {
  ReleaseNextAndAwaitEarlier();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  int in_part = column;
#pragma unroll
  for (int rank = 0; rank < kMostRanks; ++rank) {
    const Matrix& part = args.parts[rank];
    if (in_part < part.cols) {
      RowOf<float>(args.whole, blockIdx.x)[column] = RowOf<float>(part, blockIdx.x)[in_part];
      return;
    }
    in_part -= part.cols;
  }
}

}  // namespace

void LaunchOrderedSum(Stream& stream, const OrderedSumArgs& args) {
  const dim3 grid((args.values / 4 + kThreads - 1) / kThreads);
  VisitType(args.dtype, [&]<typename T>(T) {
    Launch(stream, "OrderedSum", OrderedSumKernel<T>, {grid, kThreads}, args);
  });
}

void LaunchConcatenate(Stream& stream, int rows, const ConcatenateArgs& args) {
  Launch(stream, "Concatenate", ConcatenateKernel,
         {dim3(rows, CeilDiv(args.whole.cols, kThreads)), kThreads}, args);
}

}  // namespace sluice::cuda
