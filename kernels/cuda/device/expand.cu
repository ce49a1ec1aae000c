#include "kernels/cuda/device/reduce.h"
#include "kernels/cuda/device/unit.h"

namespace sluice::cuda {
namespace {

constexpr int kWarps = 4;

template <typename T>
__device__ __forceinline__ void StoreEight(float4 low, float4 high, T* values) {
  *reinterpret_cast<uint4*>(values) =
      uint4{PackPair(T{}, low.x, low.y), PackPair(T{}, low.z, low.w), PackPair(T{}, high.x, high.y),
            PackPair(T{}, high.z, high.w)};
}

// A warp takes 8 rows × 4 units, as a record holds them.
template <typename Unit>
__global__ void __launch_bounds__(kWarps* kWarpLanes) ExpandKernel(const ExpandArgs args) {
  ReleaseNextAndAwaitEarlier();
  const int row = blockIdx.x * kRecordRows + Lane() / 4;
  const int unit = (blockIdx.y * kWarps + Warp()) * 4 + Lane() % 4;
  if (row >= args.rows || unit * kUnitWeights >= args.out.cols) return;
  const int source = args.tokens.rows != nullptr ? args.tokens.TableRow(row) : args.first_row + row;
  Unit weights;
  weights.Load(Unit::Find(args.weight, source >= 0 ? source : 0, unit), /*inside=*/true);
#pragma unroll
  for (int chunk = 0; chunk < kUnitWeights / 8; ++chunk) {
    const int column = unit * kUnitWeights + 8 * chunk;
    if (column >= args.out.cols) break;
    const float4 low = source >= 0 ? weights.Four(2 * chunk) : float4{};
    const float4 high = source >= 0 ? weights.Four(2 * chunk + 1) : float4{};
    if (args.out.dtype == DType::kFloat32) {
      StoreFour(low, RowOf<float>(args.out, row) + column);
      StoreFour(high, RowOf<float>(args.out, row) + column + 4);
    } else if (args.out.dtype == DType::kFloat16) {
      StoreEight(low, high, RowOf<Half>(args.out, row) + column);
    } else {
      StoreEight(low, high, RowOf<BFloat16>(args.out, row) + column);
    }
  }
}

}  // namespace

void LaunchExpand(Stream& stream, const ExpandArgs& args) {
  const dim3 grid(CeilDiv(args.rows, kRecordRows),
                  CeilDiv(args.out.cols, kWarps * 4 * kUnitWeights));
  VisitUnit(args.weight.encoding, [&]<typename Unit>(std::type_identity<Unit>) {
    Launch(stream, "Expand", ExpandKernel<Unit>, {grid, kWarps * kWarpLanes}, args);
  });
}

}  // namespace sluice::cuda
