#include <algorithm>

#include "kernels/cuda/device/fp8_row.h"
#include "kernels/cuda/device/rowwise.h"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMostRowThreads = 512;
// The groups of four values that a thread loads at once, where a block takes a whole row.
constexpr int kHeld = 4;

// The threads depend on the width alone, and so does the order of a sum.
LaunchShape BlockPerRow(int rows, int width) {
  const int threads = std::min(kMostRowThreads, RoundUp(CeilDiv(width, 4 * kHeld), kWarpLanes));
  return {dim3(rows), threads, threads / kWarpLanes * sizeof(float)};
}

// A thread for each of `items` in each row: blockIdx.x is the row.
LaunchShape SpreadOver(int rows, int items) {
  return {dim3(rows, CeilDiv(items, kThreads)), std::min(kThreads, RoundUp(items, kWarpLanes))};
}
__device__ __forceinline__ int ItemInRow() { return blockIdx.y * blockDim.x + threadIdx.x; }

__device__ __forceinline__ float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}
__device__ __forceinline__ float4 operator*(float4 a, float4 b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}
__device__ __forceinline__ float Total(float4 x) { return (x.x + x.y) + (x.z + x.w); }

template <typename T>
__global__ void __launch_bounds__(kThreads) EmbedKernel(const EmbedArgs args) {
  ReleaseNextAndAwaitEarlier();
  const int column = 4 * ItemInRow();
  if (column >= args.out.stride()) return;
  const int row = args.tokens.TableRow(blockIdx.x);
  StoreFour(row >= 0 ? LoadFour(RowOf<T>(args.table, row) + column) : float4{},
            RowOf<float>(args.out, blockIdx.x) + column);
}

// A thread keeps its first kHeld groups in registers, and reads any others again in each pass.
template <typename T>
__global__ void __launch_bounds__(kMostRowThreads, 2) AddNormKernel(const AddNormArgs args) {
  float* residual = RowOf<float>(args.residual, blockIdx.x);
  const int width = args.out.stride();
  const int cols = args.out.cols;
  const auto column_of = [](int group) -> int { return 4 * (group * blockDim.x + threadIdx.x); };
  const auto for_each_held = [&](const auto& visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (column_of(i) < width) visit(i, column_of(i));
    }
  };
  const auto added = [&](int column) {
    const float4 x = LoadFour(residual + column);
    if (args.delta.data == nullptr) return x;
    return x + LoadFour(RowOf<T>(args.delta, blockIdx.x) + column);
  };
  float4 gains[kHeld] = {};
  for_each_held([&](int i, int column) { gains[i] = LoadFour(args.gain + column); });
  AwaitEarlierToWrite(args.rounded);
  float4 held[kHeld] = {};
  for_each_held([&](int i, int column) { held[i] = added(column); });
  if (args.delta.data != nullptr) {
    for_each_held([&](int i, int column) { StoreFour(held[i], residual + column); });
#pragma unroll 1
    for (int i = kHeld; column_of(i) < width; ++i) {
      StoreFour(added(column_of(i)), residual + column_of(i));
    }
  }
  // Calls visit(x - mean, gain, column). The padding stays zero.
  const auto for_each = [&](float mean, const auto& visit) {
    const auto centered = [&](float4 x, int column) {
      return float4{column < cols ? x.x - mean : 0, column + 1 < cols ? x.y - mean : 0,
                    column + 2 < cols ? x.z - mean : 0, column + 3 < cols ? x.w - mean : 0};
    };
    for_each_held([&](int i, int column) { visit(centered(held[i], column), gains[i], column); });
#pragma unroll 1
    for (int column = column_of(kHeld); column < width; column += 4 * blockDim.x) {
      visit(centered(LoadFour(residual + column), column), LoadFour(args.gain + column), column);
    }
  };
  float mean = 0;
  if (args.centered) {
    for_each(0, [&](float4 x, float4, int) { mean += Total(x); });
    mean = ReduceBlock(mean, Sum{}, SharedMemory<float>()) / cols;
  }
  float squares = 0;
  for_each(mean, [&](float4 x, float4, int) { squares += Total(x * x); });
  const float scale =
      1 / sqrtf(ReduceBlock(squares, Sum{}, SharedMemory<float>()) / cols + args.epsilon);
  float largest = 0;
  for_each(mean, [&](float4 x, float4 gain, int column) {
    float4 y = x * float4{scale, scale, scale, scale} * gain;
    if (args.bias != nullptr) y = y + LoadFour(args.bias + column);
    StoreFour(y, RowOf<T>(args.out, blockIdx.x) + column);
    largest = LargestMagnitude(largest, y);
  });
  if (args.rounded.codes == nullptr) return;
  RoundRowToFp8<T>(args.out, ToFloat(FromFloat<T>(largest)), args.rounded);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) AddKernel(const AddArgs args) {
  ReleaseNextAndAwaitEarlier();
  const int column = 4 * ItemInRow();
  if (column >= args.sum.cols) return;
  T* sum = RowOf<T>(args.sum, blockIdx.x) + column;
  StoreFour(LoadFour(sum) + LoadFour(RowOf<T>(args.x, blockIdx.x) + column), sum);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) GeluKernel(const GeluArgs args) {
  ReleaseNextAndAwaitEarlier();
  const int column = 4 * ItemInRow();
  if (column >= args.x.cols) return;
  const auto gelu = [&](float x) {
    // (1 + tanh(y)) / 2 is the logistic function of 2y, which keeps the negative tail precise.
    if (args.tanh_form) return x / (1 + expf(-1.595769122F * x * (1 + 0.044715F * x * x)));
    return 0.5F * x * erfcf(-0.707106781F * x);
  };
  T* values = RowOf<T>(args.x, blockIdx.x) + column;
  const float4 x = LoadFour(values);
  StoreFour(float4{gelu(x.x), gelu(x.y), gelu(x.z), gelu(x.w)}, values);
}

__global__ void __launch_bounds__(kThreads) GatherKernel(const GatherArgs args) {
  ReleaseNextAndAwaitEarlier();
  const size_t chunks = args.out.row_bytes() / sizeof(uint4);
  const size_t chunk = ItemInRow();
  if (chunk >= chunks) return;
  const int row = blockIdx.x;
  const int source = args.indices != nullptr ? args.indices[row] : args.first + row;
  static_cast<uint4*>(args.out.data)[row * chunks + chunk] =
      static_cast<const uint4*>(args.x.data)[source * chunks + chunk];
}

template <typename T>
__global__ void __launch_bounds__(kThreads) AddBiasKernel(const AddBiasArgs args) {
  ReleaseNextAndAwaitEarlier();
  const int index = ItemInRow();
  if (index >= args.count) return;
  T& value = RowOf<T>(args.out, blockIdx.x)[args.first_column + index];
  value = FromFloat<T>(ToFloat(value) + args.bias[index]);
}

// The blocks of a row share it, unless it is also rounded to FP8.
template <typename T>
__global__ void __launch_bounds__(kMostRowThreads, 2) GateKernel(const GateArgs args) {
  AwaitEarlierToWrite(args.rounded);
  const T* both = RowOf<T>(args.both, blockIdx.x);
  const int apart = 4 * blockDim.x * gridDim.y;
  float largest = 0;
  for (int first = 4 * ItemInRow(); first < args.out.cols; first += kHeld * apart) {
    float4 gates[kHeld] = {};
    float4 ups[kHeld] = {};
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (first + i * apart >= args.out.cols) continue;
      gates[i] = LoadFour(both + first + i * apart);
      ups[i] = LoadFour(both + first + i * apart + args.out.stride());
    }
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      // The padding of `both` is stale, and that of `out` must stay zero.
      const int real = args.out.cols - first - i * apart;
      if (real <= 0) break;
      const float4 gate = gates[i];
      const float4 up = ups[i];
      const float4 y = {Silu(gate.x) * up.x, real > 1 ? Silu(gate.y) * up.y : 0,
                        real > 2 ? Silu(gate.z) * up.z : 0, real > 3 ? Silu(gate.w) * up.w : 0};
      StoreFour(y, RowOf<T>(args.out, blockIdx.x) + first + i * apart);
      largest = LargestMagnitude(largest, y);
    }
  }
  if (args.rounded.codes == nullptr) return;
  RoundRowToFp8<T>(args.out, ToFloat(FromFloat<T>(largest)), args.rounded);
}

}  // namespace

void LaunchEmbed(Stream& stream, int rows, const EmbedArgs& args) {
  VisitType(args.table.dtype, [&]<typename T>(T) {
    Launch(stream, "Embed", EmbedKernel<T>, SpreadOver(rows, args.out.stride() / 4), args);
  });
}

void LaunchAddNorm(Stream& stream, int rows, const AddNormArgs& args) {
  VisitType(args.out.dtype, [&]<typename T>(T) {
    Launch(stream, "AddNorm", AddNormKernel<T>, BlockPerRow(rows, args.out.stride()), args);
  });
}

void LaunchGather(Stream& stream, int rows, const GatherArgs& args) {
  Launch(stream, "Gather", GatherKernel, SpreadOver(rows, args.out.row_bytes() / sizeof(uint4)),
         args);
}

void LaunchAdd(Stream& stream, int rows, const AddArgs& args) {
  VisitType(args.sum.dtype, [&]<typename T>(T) {
    Launch(stream, "Add", AddKernel<T>, SpreadOver(rows, CeilDiv(args.sum.cols, 4)), args);
  });
}

void LaunchGelu(Stream& stream, int rows, const GeluArgs& args) {
  VisitType(args.x.dtype, [&]<typename T>(T) {
    Launch(stream, "Gelu", GeluKernel<T>, SpreadOver(rows, CeilDiv(args.x.cols, 4)), args);
  });
}

void LaunchAddBias(Stream& stream, int rows, const AddBiasArgs& args) {
  VisitType(args.out.dtype, [&]<typename T>(T) {
    Launch(stream, "AddBias", AddBiasKernel<T>, SpreadOver(rows, args.count), args);
  });
}

void LaunchGate(Stream& stream, int rows, const GateArgs& args) {
  VisitType(args.out.dtype, [&]<typename T>(T) {
    Launch(stream, "Gate", GateKernel<T>,
           args.rounded.codes != nullptr ? BlockPerRow(rows, args.out.cols)
                                         : SpreadOver(rows, CeilDiv(args.out.cols, 4 * kHeld)),
           args);
  });
}

}  // namespace sluice::cuda
