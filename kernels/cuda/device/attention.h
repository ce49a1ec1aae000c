// The kernels that write and read the KV cache. Backend states what they compute.
#pragma once

#include <limits>

#include "kernels/cuda/device/batch_view.h"
#include "kernels/cuda/device/matrix.h"
#include "kernels/cuda/stream.h"

namespace sluice::cuda {

struct RopeArgs {
  BatchView batch;
  Matrix qkv;
  Matrix frequencies;
  KvLayer cache;
  float scale = 1;
  const float* query_gain = nullptr;
  const float* key_gain = nullptr;
  float epsilon = 0;
};
void LaunchRopeAndStore(Stream& stream, const RopeArgs& args);

struct AttentionArgs {
  BatchView batch;
  Matrix qkv;
  KvLayer cache;
  float* partials;  // [partial][query head][PartialFloats]
  Matrix out;
  int window = std::numeric_limits<int>::max();
};

// The weighted values, the highest score and the sum of weights of one query over one segment.
constexpr int PartialFloats(int head_dim) { return head_dim + 2; }

// How many blocks of thin attention a multiprocessor holds at once, at most.
inline constexpr int kThinBlocksPerMultiprocessor = 3;

constexpr bool HasFlashAttention(DType activations, DType cache, int head_dim) {
  return activations != DType::kFloat32 && cache != DType::kFloat32 &&
         (head_dim == 64 || head_dim == 96 || head_dim == 128);
}

// On tensor cores, over the batch's tiles. A query's bits do not depend on the tiling.
void LaunchFlashAttention(Stream& stream, const AttentionArgs& args);
// Its share of the work for the thin tiles.
void LaunchThinAttention(Stream& stream, const AttentionArgs& args);

// For any head size and types, in float32, with a block for each row and head.
void LaunchGeneralAttention(Stream& stream, const AttentionArgs& args);

}  // namespace sluice::cuda
