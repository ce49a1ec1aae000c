#include <algorithm>

#include "kernels/cuda/device/fp8_row.h"

namespace sluice::cuda {
namespace {

constexpr int kMostThreads = 512;

// A block for each row, and a thread for every 16 columns at most.
LaunchShape BlockPerRow(int rows, int cols) {
  const int threads = std::min(kMostThreads, RoundUp(CeilDiv(cols, 16), kWarpLanes));
  return {dim3(rows), threads, threads / kWarpLanes * sizeof(float)};
}

// The largest magnitude_of(value) in the block's row.
template <typename T, typename MagnitudeOf>
__device__ __forceinline__ float LargestInRow(const Matrix& x, const MagnitudeOf& magnitude_of) {
  float largest = 0;
  for (int column = 4 * threadIdx.x; column < x.cols; column += 4 * blockDim.x) {
    const float4 four = LoadFour(RowOf<T>(x, blockIdx.x) + column);
    largest = fmaxf(largest, fmaxf(fmaxf(magnitude_of(four.x), magnitude_of(four.y)),
                                   fmaxf(magnitude_of(four.z), magnitude_of(four.w))));
  }
  return ReduceBlock(largest, Largest{}, SharedMemory<float>());
}

template <typename T>
__global__ void __launch_bounds__(kMostThreads) QuantizeFp8Kernel(const QuantizeFp8Args args) {
  AwaitEarlierToWrite(args.rounded);
  float largest = 0;
#pragma unroll 4
  for (int column = 4 * threadIdx.x; column < args.x.cols; column += 4 * blockDim.x) {
    largest = LargestMagnitude(largest, LoadFour(RowOf<T>(args.x, blockIdx.x) + column));
  }
  RoundRowToFp8<T>(args.x, largest, args.rounded);
}

__global__ void __launch_bounds__(kMostThreads) ScaleKernel(const ScaleArgs args) {
  ReleaseNextAndAwaitEarlier();
  const DType stored = args.out.dtype == DType::kFloat32 ? DType::kFloat32 : DType::kBFloat16;
  const size_t start = static_cast<size_t>(blockIdx.x) * args.out.stride() + args.first_column;
  const float row_scale = args.row_scales[blockIdx.x];
  for (int i = threadIdx.x; i < args.count; i += blockDim.x) {
    const float sum = LoadAs(stored, args.out.data, start + i);
    StoreAs(args.out.dtype, sum * (row_scale * args.column_scales[i]), args.out.data, start + i);
  }
}

template <typename T>
__global__ void __launch_bounds__(kMostThreads) RoundToInt8Kernel(const RoundToInt8Args args) {
  ReleaseNextAndAwaitEarlier();
  const auto narrow = [](float value) { return ToFloat(FromFloat<Half>(value)); };
  const auto is_outlier = [&](float value) {
    return args.outlier_threshold > 0 && fabsf(narrow(value)) >= args.outlier_threshold;
  };
  const float largest = LargestInRow<T>(
      args.x, [&](float value) { return is_outlier(value) ? 0 : fabsf(narrow(value)); });
  const float inverse = largest > 0 ? 127 / largest : 0;
  const float step = largest / 127;
  const auto round = [&](float value) {
    return is_outlier(value) ? value : rintf(narrow(value) * inverse) * step;
  };
  for (int column = 4 * threadIdx.x; column < args.x.stride(); column += 4 * blockDim.x) {
    const float4 x = LoadFour(RowOf<T>(args.x, blockIdx.x) + column);
    StoreFour(float4{round(x.x), round(x.y), round(x.z), round(x.w)},
              RowOf<T>(args.out, blockIdx.x) + column);
  }
}

}  // namespace

void LaunchQuantizeFp8(Stream& stream, int rows, const QuantizeFp8Args& args) {
  VisitNarrowType(args.x.dtype, [&]<typename T>(T) {
    Launch(stream, "QuantizeFp8", QuantizeFp8Kernel<T>, BlockPerRow(rows, args.x.cols), args);
  });
}

void LaunchScale(Stream& stream, int rows, const ScaleArgs& args) {
  Launch(stream, "Scale", ScaleKernel, BlockPerRow(rows, args.count), args);
}

void LaunchRoundToInt8(Stream& stream, int rows, const RoundToInt8Args& args) {
  VisitType(args.x.dtype, [&]<typename T>(T) {
    Launch(stream, "RoundToInt8", RoundToInt8Kernel<T>, BlockPerRow(rows, args.x.cols), args);
  });
}

}  // namespace sluice::cuda
