// Tensor cores would round float32 inputs, so each warp takes one output for a few rows instead.

#include "kernels/cuda/device/gemm.h"
#include "kernels/cuda/device/reduce.h"

namespace sluice::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kRows = 8;

struct FloatGemmArgs {
  int rows;
  Matrix x;
  GemmPart part;
  Matrix out;
};

__global__ void __launch_bounds__(kWarps* kWarpLanes) FloatGemmKernel(const FloatGemmArgs args) {
  ReleaseNextAndAwaitEarlier();
  const int output = blockIdx.x * kWarps + Warp();
  if (output >= args.part.outputs) return;
  const int first_row = blockIdx.y * kRows;
  const float* weights =
      static_cast<const float*>(args.part.weight) + static_cast<size_t>(output) * args.x.stride();
  float sums[kRows] = {};
  for (int input = 4 * Lane(); input < args.x.cols; input += 4 * kWarpLanes) {
    const float4 w = LoadFour(weights + input);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (first_row + i >= args.rows) continue;
      const float4 x = LoadFour(RowOf<float>(args.x, first_row + i) + input);
      sums[i] = fmaf(w.w, x.w, fmaf(w.z, x.z, fmaf(w.y, x.y, fmaf(w.x, x.x, sums[i]))));
    }
  }
  const float bias = args.part.bias != nullptr ? args.part.bias[output] : 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (first_row + i >= args.rows) continue;
    const float sum = ReduceLanes(sums[i], Sum{}) + bias;
    if (Lane() == 0) RowOf<float>(args.out, first_row + i)[args.part.first_column + output] = sum;
  }
}

}  // namespace

void LaunchFloatGemm(Stream& stream, const GemmArgs& args) {
  for (int i = 0; i < args.part_count; ++i) {
    const dim3 grid(CeilDiv(args.parts[i].outputs, kWarps), CeilDiv(args.rows, kRows));
    Launch(stream, "FloatGemm", FloatGemmKernel, {grid, kWarps * kWarpLanes},
           FloatGemmArgs{args.rows, args.x, args.parts[i], args.out});
  }
}

}  // namespace sluice::cuda
