// Weights are the tensor core's 16-row operand and activations its 8-column one, so that a single
// token wastes least. Tiles divide outputs and rows but never the sum, so all give the same bits.
// With few rows, bandwidth comes from many small blocks that each keep a deep queue of copies.

#include <algorithm>

#include "kernels/cuda/device/gemm.h"
#include "kernels/cuda/device/reduce.h"

namespace sluice::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kChunk = 8;  // The values of one copy, and of one row for LoadMatrices.
// The block copies 16 rows × 64 values at a time, a chunk for each thread.
constexpr int kCopyRows = 16;
constexpr int kCopyDepth = kThreads / kCopyRows * kChunk;
// The next kernel starts this many steps before the end, so as not to take room for longer.
constexpr int kReleaseSteps = 4;

// A block computes kLines weight rows for kRows rows of x, over kDepth inputs in each stage. All
// its warps copy, and as many as it takes compute kWarpLines × kWarpRows each.
template <int kBlockLines, int kBlockRows, int kStageDepth, int kStageCount, int kLinesOfWarp,
          int kRowsOfWarp>
struct Tiling {
  static constexpr int kLines = kBlockLines;
  static constexpr int kRows = kBlockRows;
  static constexpr int kDepth = kStageDepth;
  static constexpr int kStages = kStageCount;
  static constexpr int kWarpLines = kLinesOfWarp;
  static constexpr int kWarpRows = kRowsOfWarp;
  static constexpr int kStageValues = (kLines + kRows) * kDepth;
  static constexpr int kComputingWarps = kLines / kWarpLines * (kRows / kWarpRows);

  // Permuting each eight chunks of a row puts one chunk of eight rows in eight different banks.
  __device__ static int Place(int row, int chunk) {
    return row * kDepth + (chunk ^ (row & 7)) * kChunk;
  }
};

// Each fits the 99 KiB of shared memory of the smallest GPUs, and the thin one twice.
using ThinTiling = Tiling<16, 8, 256, 4, 16, 8>;
using SmallTiling = Tiling<32, 32, 128, 5, 16, 16>;
using MediumTiling = Tiling<64, 64, 64, 5, 32, 32>;
using LargeTiling = Tiling<128, 128, 64, 3, 64, 64>;

// A block's weight rows. Of each 16 lines, the first 8 come from `low` and the others from `high`.
// A thread's sums are 8 lines apart, so in a gated product it has both gate and up of an output.
struct BlockLines {
  const GemmPart& low;
  const GemmPart& high;
  int first_output;
  bool gated;

  __device__ int Output(int line) const {
    return first_output + (gated ? line / 16 * 8 + line % 8 : line);
  }
};

__device__ __forceinline__ BlockLines FindLines(const GemmArgs& args, int tile, int lines) {
  if (args.gated) return {args.parts[0], args.parts[1], tile * (lines / 2), true};
  int part = 0;
  while (tile >= CeilDiv(args.parts[part].outputs, lines)) {
    tile -= CeilDiv(args.parts[part++].outputs, lines);
  }
  return {args.parts[part], args.parts[part], tile * lines, false};
}

// One thread's share of copying kRows rows into each stage.
template <typename T, typename Tile, int kRows>
struct RowCopier {
  const T* from;  // The thread's next chunk of its first row.
  int to;         // Its place in a stage.
  int advance;    // Source rows between the thread's rows.
  int rows_left;  // Source rows from its first on.

  __device__ static int Row() { return threadIdx.x / (kCopyDepth / kChunk); }
  __device__ static int Chunk() { return threadIdx.x % (kCopyDepth / kChunk); }

  // Takes the steps in order. What lies outside the matrix becomes zeros.
  __device__ __forceinline__ void Copy(const Matrix& x, int first_input, T* stage) {
    if (kRows < kCopyRows && Row() >= kRows) return;
    const int inputs_left = x.cols - first_input - Chunk() * kChunk;
    const T* row = from;
    from += Tile::kDepth;
#pragma unroll
    for (int i = 0; i < CeilDiv(kRows, kCopyRows); ++i, row += advance * x.stride()) {
#pragma unroll
      for (int input = 0; input < Tile::kDepth; input += kCopyDepth) {
        CopyAsync(stage + to + i * kCopyRows * Tile::kDepth + input, row + input,
                  i * advance < rows_left && input < inputs_left);
      }
    }
  }
};

template <typename T, typename Tile>
class BlockProduct {
 public:
  __device__ explicit BlockProduct(const GemmArgs& args)
      : args_(args),
        // Neighbouring blocks share their weights, which then come from the L2 cache.
        lines_(FindLines(args, blockIdx.x / CeilDiv(args.rows, Tile::kRows), Tile::kLines)),
        first_row_(blockIdx.x % CeilDiv(args.rows, Tile::kRows) * Tile::kRows),
        steps_(CeilDiv(args.x.cols, Tile::kDepth)) {}

  __device__ __forceinline__ void Run() {
    WeightCopier weights = MakeWeightCopier();
    InputCopier inputs = MakeInputCopier();
    const auto copy = [&](auto& copier, int step, int stage) {
      if (step < steps_) copier.Copy(args_.x, step * Tile::kDepth, Stage(stage));
    };
    // Weights are constant, so they can be on their way while the earlier kernel makes x.
#pragma unroll
    for (int step = 0; step < Tile::kStages - 1; ++step) copy(weights, step, step);
    AwaitEarlierKernel();
    const int release_step = std::max(0, steps_ - kReleaseSteps);
#pragma unroll
    for (int step = 0; step < Tile::kStages - 1; ++step) {
      copy(inputs, step, step);
      CommitCopies();
    }
    int free_stage = Tile::kStages - 1;
    for (int step = 0; step < steps_; ++step) {
      WaitForCopies<Tile::kStages - 2>();
      __syncthreads();
      if (step == release_step) ReleaseNextKernel();
      copy(weights, step + Tile::kStages - 1, free_stage);
      copy(inputs, step + Tile::kStages - 1, free_stage);
      CommitCopies();
      free_stage = free_stage + 1 == Tile::kStages ? 0 : free_stage + 1;
      if (Computes()) Multiply(Stage(free_stage));
    }
    if (Computes()) Store();
  }

 private:
  using WeightCopier = RowCopier<T, Tile, Tile::kLines>;
  using InputCopier = RowCopier<T, Tile, Tile::kRows>;
  static constexpr int kLineSteps = Tile::kWarpLines / 16;
  static constexpr int kRowSteps = Tile::kWarpRows / 8;

  __device__ static bool Computes() {
    return Tile::kComputingWarps == kThreads / kWarpLanes || Warp() < Tile::kComputingWarps;
  }
  __device__ static int WarpLine() {
    return Warp() % (Tile::kLines / Tile::kWarpLines) * Tile::kWarpLines;
  }
  __device__ static int WarpRow() {
    return Warp() / (Tile::kLines / Tile::kWarpLines) * Tile::kWarpRows;
  }
  // A stage holds the weights' lines and then the rows of x.
  __device__ static T* Stage(int stage) { return SharedMemory<T>() + stage * Tile::kStageValues; }

  __device__ __forceinline__ WeightCopier MakeWeightCopier() const {
    const int line = WeightCopier::Row();
    const int chunk = WeightCopier::Chunk();
    const auto* weight = static_cast<const T*>(line < 8 ? lines_.low.weight : lines_.high.weight);
    const int output = lines_.Output(line);
    return {weight + static_cast<size_t>(output) * args_.x.stride() + chunk * kChunk,
            Tile::Place(line, chunk), lines_.Output(kCopyRows) - lines_.first_output,
            lines_.low.outputs - output};
  }

  __device__ __forceinline__ InputCopier MakeInputCopier() const {
    const int row = InputCopier::Row();
    const int chunk = InputCopier::Chunk();
    return {RowOf<T>(args_.x, first_row_ + row) + chunk * kChunk,
            Tile::Place(Tile::kLines + row, chunk), kCopyRows, args_.rows - first_row_ - row};
  }

  __device__ __forceinline__ void Multiply(const T* stage) {
    const int row = Tile::kLines + WarpRow() + Lane() % 8;
    const int line = WarpLine() + Lane() % 16;
#pragma unroll
    for (int input = 0; input < Tile::kDepth; input += 32) {
      // Places repeat every 8 rows and 8 chunks, which leaves few addresses to keep in registers.
      const T* columns = stage + input / 64 * 64;
      const int chunk = input % 64 / kChunk;
      uint32_t x[kRowSteps][4];  // 8 rows × 32 inputs each.
#pragma unroll
      for (int j = 0; j < kRowSteps; ++j) {
        LoadMatrices(x[j], columns + Tile::Place(row, chunk + Lane() / 8) + 8 * j * Tile::kDepth);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const T* lines = columns + Tile::Place(line, chunk + 2 * half + Lane() / 16);
#pragma unroll
        for (int i = 0; i < kLineSteps; ++i) {
          uint32_t weights[4];
          LoadMatrices(weights, lines + 16 * i * Tile::kDepth);
#pragma unroll
          for (int j = 0; j < kRowSteps; ++j) {
            Mma(T{}, sums_[i][j], weights, x[j][2 * half], x[j][2 * half + 1]);
          }
        }
      }
    }
  }

  // Calls store(row, output, low, high) with the sums of a line and of the line 8 after it.
  template <typename StorePair>
  __device__ __forceinline__ void ForEachPair(const StorePair& store) const {
#pragma unroll
    for (int i = 0; i < kLineSteps; ++i) {
      const int line = WarpLine() + 16 * i + Lane() / 4;
      const int output = lines_.Output(line);
      const float low_bias = Bias(lines_.low, output);
      const float high_bias = Bias(lines_.high, lines_.Output(line + 8));
#pragma unroll
      for (int j = 0; j < 2 * kRowSteps; ++j) {
        const int row = first_row_ + WarpRow() + j / 2 * 8 + Lane() % 4 * 2 + j % 2;
        const float (&sums)[4] = sums_[i][j / 2];
        if (row < args_.rows && output < lines_.low.outputs) {
          store(row, output, sums[j % 2] + low_bias, sums[2 + j % 2] + high_bias);
        }
      }
    }
  }

  __device__ static float Bias(const GemmPart& part, int output) {
    return part.bias != nullptr && output < part.outputs ? part.bias[output] : 0;
  }

  template <typename Out>
  __device__ __forceinline__ void StorePlain() const {
    ForEachPair([&](int row, int output, float low, float high) {
      Out* out = RowOf<Out>(args_.out, row) + lines_.low.first_column + output;
      out[0] = FromFloat<Out>(low);
      if (output + 8 < lines_.low.outputs) out[8] = FromFloat<Out>(high);
    });
  }

  __device__ __forceinline__ void Store() const {
    if (lines_.gated) {
      ForEachPair([&](int row, int output, float gate, float up) {
        RowOf<T>(args_.out, row)[output] = FromFloat<T>(Gated<T>(gate, up));
      });
    } else if (args_.out.dtype == DType::kFloat32) {
      StorePlain<float>();
    } else {
      StorePlain<T>();
    }
  }

  const GemmArgs& args_;
  const BlockLines lines_;
  const int first_row_;
  const int steps_;
  float sums_[kLineSteps][kRowSteps][4] = {};
};

// Shared memory allows few blocks anyway. Unless it is told so, the compiler saves registers by
// loading each operand just before its use, and then waits for every load.
template <typename T, typename Tile>
__global__ void __launch_bounds__(kThreads, 2) GemmKernel(const __grid_constant__ GemmArgs args) {
  BlockProduct<T, Tile>(args).Run();
}

template <typename Tile>
int Blocks(const GemmArgs& args) {
  return LineTiles(args, Tile::kLines) * CeilDiv(args.rows, Tile::kRows);
}

template <typename Tile>
void LaunchTiled(Stream& stream, const GemmArgs& args) {
  VisitNarrowType(args.x.dtype, [&]<typename T>(T) {
    Launch(stream, "Gemm", GemmKernel<T, Tile>,
           {dim3(Blocks<Tile>(args)), kThreads, Tile::kStages * Tile::kStageValues * sizeof(T)},
           args);
  });
}

}  // namespace

void LaunchGemm(Stream& stream, const GemmArgs& args) {
  // The largest tile that the rows fill beyond the next size, and that leaves little of the GPU
  // idle.
  const int enough_blocks = stream.multiprocessors() * 3 / 4;
  if (args.rows > MediumTiling::kRows && Blocks<LargeTiling>(args) >= enough_blocks) {
    LaunchTiled<LargeTiling>(stream, args);
  } else if (args.rows > SmallTiling::kRows && Blocks<MediumTiling>(args) >= enough_blocks) {
    LaunchTiled<MediumTiling>(stream, args);
  } else if (args.rows > ThinTiling::kRows) {
    LaunchTiled<SmallTiling>(stream, args);
  } else {
    LaunchTiled<ThinTiling>(stream, args);
  }
}

}  // namespace sluice::cuda
