// Decoding needs every warp that the GPU can hold, so a block's warps divide the sum: each takes
// every eighth run of 128 inputs, and their sums are added in order at the end.
//
// The tensor core does not care which input takes which of its 16 places, as long as weights and x
// agree. So a lane feeds it one whole unit, and nothing passes through shared memory on the way.

#include "kernels/cuda/device/reduce.h"
#include "kernels/cuda/device/unit.h"

namespace sluice::cuda {
namespace {

constexpr int kWarps = kUnitsPerRound / 4;
constexpr int kRoundInputs = kUnitsPerRound * kUnitWeights;
constexpr int kThreads = kWarps * kWarpLanes;
// Weights come into the L2 cache this many rounds before their turn.
constexpr int kRoundsAhead = 2;
// The next kernel starts this many rounds before the end.
constexpr int kReleaseRounds = 2;
#if __CUDA_ARCH__ >= 900
constexpr int kMostBlocksAtOnce = 4;
#else
constexpr int kMostBlocksAtOnce = 3;  // With four, Q6_K would spill a register.
#endif

struct PackedGemmArgs {
  GemmArgs gemm;
  Encoding encoding;
};

// A block computes 16 * kLineSteps lines for 8 * kRowSteps rows. In a gated product each 16 lines
// are 8 outputs of the gate and then the same of the other part. With kAhead, a round's weights
// are loaded during the round before; without, other warps hide the wait.
template <typename T, typename Unit, int kLineSteps, int kRowSteps, int kMinBlocks, bool kAhead>
class PackedProduct {
 public:
  static constexpr int kLines = 16 * kLineSteps;
  static constexpr int kRows = 8 * kRowSteps;
  static constexpr int kBlocksAtOnce = std::min(kMinBlocks, kMostBlocksAtOnce);

  __device__ explicit PackedProduct(const PackedGemmArgs& args)
      : args_(args.gemm),
        encoding_(args.encoding),
        first_row_(blockIdx.x % CeilDiv(args_.rows, kRows) * kRows) {
    const int outputs = args_.gated ? kLines / 2 : kLines;
    int tile = blockIdx.x / CeilDiv(args_.rows, kRows);
    while (tile >= CeilDiv(args_.parts[first_part_].outputs, outputs)) {
      tile -= CeilDiv(args_.parts[first_part_++].outputs, outputs);
    }
    first_output_ = tile * outputs;
  }

  __device__ __forceinline__ void Run() {
    // Weights are constant, so they can be on their way while the earlier kernel makes x.
    if (Warp() == 0) PrefetchRounds(0, kRoundsAhead);
    Start();
    Units next;
    if (kAhead && WarpHasWork(inputs_left_)) next = Load(inputs_left_);
    AwaitEarlierKernel();
#pragma unroll 1
    while (WarpHasWork(inputs_left_)) {
      // A counter would take one register too many.
      const int round = static_cast<unsigned>(args_.x.cols - inputs_left_) / kRoundInputs;
      if (inputs_left_ <= kReleaseRounds * kRoundInputs) ReleaseNextKernel();
      if (Warp() == round % kWarps) PrefetchRounds(round + kRoundsAhead, 1);
      if constexpr (kAhead) {
        const Units present = next;
        if (WarpHasWork(inputs_left_ - kRoundInputs)) next = Load(inputs_left_ - kRoundInputs);
        Multiply(present);
      } else {
        Multiply(Load(inputs_left_));
      }
    }
    ReleaseNextKernel();
    AddUpAndStore();
  }

 private:
  // Of the lane's lines, which are 8 apart.
  struct Units {
    Unit of[2 * kLineSteps];
  };

  __device__ static bool WarpHasWork(int inputs_left) {
    return inputs_left + Lane() % 4 * kUnitWeights > 0;
  }

  __device__ const GemmPart& PartOf(int line) const {
    return args_.parts[args_.gated ? line / 8 % 2 : first_part_];
  }
  __device__ int OutputOf(int line) const {
    return first_output_ + (args_.gated ? line / 16 * 8 + line % 8 : line);
  }
  __device__ PackedMatrix WeightOf(int line) const {
    return {PartOf(line).weight, PartOf(line).scales, encoding_, args_.x.cols};
  }

  __device__ __forceinline__ void PrefetchRounds(int first, int count) const {
    const int line = Lane() * Unit::kRowsOfStretch;
    // The blocks of later rows find the weights in the cache.
    if (line >= kLines || first_row_ > 0 || OutputOf(line) >= PartOf(line).outputs) return;
    const Stretch stretch = Unit::StretchOf(WeightOf(line), OutputOf(line), first, count);
    if (stretch.bytes > 0) Prefetch(stretch.start, stretch.bytes);
  }

  // A line or a row past the last one repeats that, and is not stored.
  __device__ __forceinline__ void Start() {
    const int unit = 4 * Warp() + Lane() % 4;
    inputs_left_ = args_.x.cols - unit * kUnitWeights;
#pragma unroll
    for (int i = 0; i < 2 * kLineSteps; ++i) {
      const int output = std::min(OutputOf(8 * i) + Lane() / 4, PartOf(8 * i).outputs - 1);
      cursors_[i] = Unit::Find(WeightOf(8 * i), output, unit);
    }
#pragma unroll
    for (int j = 0; j < kRowSteps; ++j) {
      const int row = std::min(first_row_ + 8 * j + Lane() / 4, args_.rows - 1);
      inputs_[j] = RowOf<T>(args_.x, row) + unit * kUnitWeights;
    }
  }

  __device__ __forceinline__ Units Load(int inputs_left) {
    Units units;
#pragma unroll
    for (int i = 0; i < 2 * kLineSteps; ++i) {
      units.of[i].Load(cursors_[i], inputs_left > 0);
      cursors_[i].NextRound();
    }
    return units;
  }

  __device__ __forceinline__ void Multiply(const Units& units) {
#pragma unroll
    for (int chunk = 0; chunk < kUnitWeights / 8; ++chunk) {
      uint32_t x[kRowSteps][4] = {};
#pragma unroll
      for (int j = 0; j < kRowSteps; ++j) {
        if (8 * chunk < inputs_left_) LoadWords(inputs_[j] + 8 * chunk, x[j]);
      }
#pragma unroll
      for (int step = 0; step < 2 * kLineSteps; ++step) {
        const int half = step / kLineSteps;
        const int i = step % kLineSteps;
        const float4 low = units.of[2 * i].Four(2 * chunk + half);
        const float4 high = units.of[2 * i + 1].Four(2 * chunk + half);
        const uint32_t weights[4] = {PackPair(T{}, low.x, low.y), PackPair(T{}, high.x, high.y),
                                     PackPair(T{}, low.z, low.w), PackPair(T{}, high.z, high.w)};
#pragma unroll
        for (int j = 0; j < kRowSteps; ++j) {
          Mma(T{}, sums_[i][j], weights, x[j][2 * half], x[j][2 * half + 1]);
        }
      }
    }
#pragma unroll
    for (const T*& inputs : inputs_) inputs += kRoundInputs;
    inputs_left_ -= kRoundInputs;
  }

  __device__ static auto* ByWarp() { return SharedMemory<float[kRows][kLines]>(); }

  __device__ __forceinline__ float Total(int row, int line) const {
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) sum += ByWarp()[warp][row][line];
    const float* bias = PartOf(line).bias;
    return bias != nullptr ? sum + bias[OutputOf(line)] : sum;
  }

  __device__ __forceinline__ void AddUpAndStore() const {
#pragma unroll
    for (int index = 0; index < kLineSteps * kRowSteps * 4; ++index) {
      const int i = index / 4 / kRowSteps;
      const int j = index / 4 % kRowSteps;
      const int row = 8 * j + Lane() % 4 * 2 + index % 2;
      ByWarp()[Warp()][row][16 * i + index % 4 / 2 * 8 + Lane() / 4] = sums_[i][j][index % 4];
    }
    __syncthreads();
#pragma unroll 1
    for (int index = threadIdx.x; index < kRows * kLines; index += kThreads) {
      const int row = index / kLines;
      const int line = index % kLines;
      const GemmPart& part = PartOf(line);
      if (first_row_ + row >= args_.rows || OutputOf(line) >= part.outputs) continue;
      if (args_.gated && line % 16 >= 8) continue;
      float value = Total(row, line);
      if (args_.gated) value = Gated<T>(value, Total(row, line + 8));
      const size_t start = static_cast<size_t>(first_row_ + row) * args_.out.stride();
      StoreAs(args_.out.dtype, value, args_.out.data, start + part.first_column + OutputOf(line));
    }
  }

  const GemmArgs& args_;
  const Encoding encoding_;
  const int first_row_;
  int first_part_ = 0;
  int first_output_ = 0;
  typename Unit::Cursor cursors_[2 * kLineSteps];
  const T* inputs_[kRowSteps];
  int inputs_left_;  // From the start of this lane's unit.
  float sums_[kLineSteps][kRowSteps][4] = {};
};

template <typename Product>
__global__ void __launch_bounds__(kThreads, Product::kBlocksAtOnce)
    PackedGemmKernel(const __grid_constant__ PackedGemmArgs args) {
  Product(args).Run();
}

template <typename Product>
void LaunchProduct(Stream& stream, const PackedGemmArgs& args) {
  const int blocks =
      LineTiles(args.gemm, Product::kLines) * CeilDiv(args.gemm.rows, Product::kRows);
  Launch(stream, "PackedGemm", PackedGemmKernel<Product>,
         {dim3(blocks), kThreads, sizeof(float) * kWarps * Product::kRows * Product::kLines}, args);
}

template <typename T, typename Unit>
void LaunchForRows(Stream& stream, const PackedGemmArgs& args) {
  if (args.gemm.rows <= 8)
    return LaunchProduct<PackedProduct<T, Unit, 1, 1, 4, false>>(stream, args);
  LaunchProduct<PackedProduct<T, Unit, 2, 4, 1, true>>(stream, args);
}

}  // namespace

void LaunchPackedGemm(Stream& stream, Encoding encoding, const GemmArgs& args) {
  VisitUnit(encoding, [&]<typename Unit>(std::type_identity<Unit>) {
    (args.x.dtype == DType::kFloat16 ? LaunchForRows<Half, Unit>
                                     : LaunchForRows<BFloat16, Unit>)(stream, {args, encoding});
  });
}

}  // namespace sluice::cuda
