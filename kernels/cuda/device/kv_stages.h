// How attention brings keys and values into shared memory, and from there to the tensor cores.
// Each warp copies one KV block of a stage.
#pragma once

#include <bit>

#include "kernels/cuda/device/batch_view.h"
#include "kernels/cuda/device/reduce.h"

namespace sluice::cuda {

inline constexpr int kStageBlocks = 4;
inline constexpr int kStagePositions = kStageBlocks * kBlockTokens;
static_assert(kBlockTokens == 16 && kSegmentPositions % kStagePositions == 0);

// FP8 stays as it is in shared memory, and is widened to float16 in registers.
template <typename Cached, int kHeadDim>
struct Stages {
  static constexpr bool kFp8 = std::is_same_v<Cached, Float8>;
  using Stored = Cached;
  using Value = std::conditional_t<kFp8, Half, Cached>;
  static constexpr int kDimensions = kHeadDim;
  static constexpr int kChunk = 16 / sizeof(Stored);
  // An odd number of chunks, so that eight rows fall in eight different banks.
  static constexpr int kPitch = kHeadDim + kChunk;
  static constexpr size_t kStageBytes = 2 * kStagePositions * kPitch * sizeof(Stored);

  // As in the cache, a block's 16 values follow its 16 keys.
  __device__ static Stored* Keys(int stage, int block) {
    return SharedMemory<Stored>() + (stage * kStageBlocks + block) * 2 * kBlockTokens * kPitch;
  }
  __device__ static Stored* Values(int stage, int block) {
    return Keys(stage, block) + kBlockTokens * kPitch;
  }

  // Slots past the first `positions` may hold NaN, and become zeros.
  __device__ static void CopyBlock(const Stored* block, int positions, int stage) {
    constexpr int kLanesPerRow = std::bit_ceil(unsigned{kHeadDim / kChunk});
    constexpr int kRowsAtOnce = kWarpLanes / kLanesPerRow;
    const int lane_row = Lane() / kLanesPerRow;
    const int column = Lane() % kLanesPerRow * kChunk;
    Stored* to = Keys(stage, Warp()) + lane_row * kPitch + column;
    const Stored* from = block + lane_row * kHeadDim + column;
    if (column >= kHeadDim) return;
#pragma unroll
    for (int row = 0; row < 2 * kBlockTokens; row += kRowsAtOnce) {
      CopyAsync(to + row * kPitch, from, row % kBlockTokens < positions - lane_row);
      from += kRowsAtOnce * kHeadDim;
    }
  }

  // Of 16 dimensions, a lane has two pairs in a query and in a result. This is where its first (0)
  // or second (1) starts. They follow the order in which LoadMatrices deals out the cache's bytes.
  __device__ static int PairStart(int pair) {
    return kFp8 ? Lane() % 4 * 4 + 2 * pair : Lane() % 4 * 2 + 8 * pair;
  }

  // For each half of a block's positions, Mma's operands for 32 dimensions from `first` on.
  __device__ __forceinline__ static void LoadKeys(int stage, int block, int first,
                                                  uint32_t (&keys)[2][4]) {
    const Stored* start = Keys(stage, block) + Lane() % 8 * kPitch + first;
    if constexpr (kFp8) {
      uint32_t bytes[4];
      LoadMatrices(bytes, start + Lane() / 16 * 8 * kPitch + Lane() / 8 % 2 * kChunk);
#pragma unroll
      for (int i = 0; i < 8; ++i) keys[i / 4][i % 4] = WidenFloat8Pair(bytes[i / 2] >> i % 2 * 16);
    } else {
      LoadMatrices(keys[0], start + Lane() / 8 * kChunk);
      LoadMatrices(keys[1], start + 8 * kPitch + Lane() / 8 * kChunk);
    }
  }

  // For `block` and the next, Mma's operands for two tiles that make up 16 dimensions from `first`
  // on. With FP8 those are the even and the odd ones.
  __device__ __forceinline__ static void LoadValues(int stage, int block, int first,
                                                    uint32_t (&values)[2][4]) {
    const int offset = Lane() % 16 * kPitch + first;
    if constexpr (kFp8) {
      uint32_t bytes[4];
      LoadMatricesTransposed(bytes, Values(stage, block + Lane() / 16) + offset);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t by_dimension = __byte_perm(bytes[i], 0, 0x3120);
        values[i / 2][i % 2] = WidenFloat8Pair(by_dimension);
        values[i / 2][2 + i % 2] = WidenFloat8Pair(by_dimension >> 16);
      }
    } else {
      LoadMatricesTransposed(values[0], Values(stage, block) + offset + Lane() / 16 * kChunk);
      LoadMatricesTransposed(values[1], Values(stage, block + 1) + offset + Lane() / 16 * kChunk);
    }
  }
};

// On the host: calls `visit` with the Stages of a cache.
template <typename Visit>
void VisitStages(const KvLayer& cache, const Visit& visit) {
  const auto with = [&]<typename Cached>(Cached) {
    if (cache.head_dim == 64) visit(Stages<Cached, 64>{});
    if (cache.head_dim == 96) visit(Stages<Cached, 96>{});
    if (cache.head_dim == 128) visit(Stages<Cached, 128>{});
  };
  cache.dtype == DType::kFloat8 ? with(Float8{}) : VisitNarrowType(cache.dtype, with);
}

}  // namespace sluice::cuda
