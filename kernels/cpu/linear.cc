#include "kernels/cpu/linear.h"

#include <algorithm>

#include "engine/base/status.h"
#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/packed_weight.h"

namespace sluice::cpu {
namespace {

// A task's results and a depth block of its weights fit L2 together.
constexpr int kPatchTokens = 264;  // A multiple of every tile size.
constexpr int kPatchOutputs = 128;
constexpr size_t kPatchFloats = kPatchTokens * kPatchOutputs;

// Enough tasks for threads to finish together, but fewer where each restarts the prefetcher.
constexpr int kTasksPerThread = 8;
constexpr int kStreamingTasksPerThread = 2;

// Shorter inputs are packed faster than the other threads can be called.
constexpr int kParallelPackFloats = 1 << 15;

void PackTile(const Tensor& x, int first_token, int tokens, float* tile) {
  constexpr int kStepsInCache = 256;
  for (int begin = 0; begin < x.cols; begin += kStepsInCache) {
    const int end = std::min(begin + kStepsInCache, x.cols);
    for (int token = 0; token < tokens; ++token) {
      const float* row = RowOf(x, first_token + token);
#pragma GCC unroll 8
      for (int k = begin; k < end; ++k) tile[k * tokens + token] = row[k];
    }
  }
}

}  // namespace

absl::Status LinearOps::Reserve(const WorkLimits& limits) {
  ASSIGN_OR_RETURN(packed_inputs_,
                   Pages::Allocate(sizeof(float) * limits.rows * limits.widest_input));
  ASSIGN_OR_RETURN(patches_, Pages::Allocate(sizeof(float) * kPatchFloats * 2 * pool_.threads()));
  tile_starts_.reserve(limits.rows + 1);
  return absl::OkStatus();
}

void LinearOps::Linear(int rows, const Tensor& x, std::span<const Projection> projections,
                       Tensor& out) {
  Prepare(rows, x, out.cols);
  int groups = 0;
  for (const Projection& projection : projections) groups += GroupsOf(projection);
  pool_.Run(token_blocks_ * groups, [&](int task, int thread) {
    const Projection* projection = projections.data();
    int group = task % groups;
    int column = 0;
    for (; group >= GroupsOf(*projection); ++projection) {
      group -= GroupsOf(*projection);
      column += projection->weight->rows;
    }
    const Patch patch = Multiply(*projection, task / groups, group, thread, 0);
    for (int t = 0; t < patch.tokens; ++t) {
      std::copy_n(patch.values + t * patch.stride, patch.outputs,
                  RowOf(out, patch.first_token + t) + column + patch.first_output);
    }
  });
}

void LinearOps::GatedLinear(int rows, const Tensor& x, const Projection& gate, const Projection& up,
                            Tensor& out) {
  Prepare(rows, x, out.cols);
  const int groups = GroupsOf(gate);
  pool_.Run(token_blocks_ * groups, [&](int task, int thread) {
    const Patch gates = Multiply(gate, task / groups, task % groups, thread, 0);
    const Patch ups = Multiply(up, task / groups, task % groups, thread, 1);
    for (int t = 0; t < gates.tokens; ++t) {
      kernels_.gated_silu(gates.values + t * gates.stride, ups.values + t * ups.stride,
                          gates.outputs, RowOf(out, gates.first_token + t) + gates.first_output);
    }
  });
}

void LinearOps::Prepare(int rows, const Tensor& x, int outputs) {
  // Tiles of nearly equal size: 16 tokens are 8 and 8, not 12 and a slow 4.
  const int tiles = DivideUp(rows, kernels_.tile_tokens);
  tile_starts_.resize(tiles + 1);
  for (int tile = 0; tile <= tiles; ++tile) tile_starts_[tile] = int64_t{rows} * tile / tiles;
  token_blocks_ = DivideUp(tiles, kPatchTokens / kernels_.tile_tokens);

  const bool streaming = rows <= kernels_.streaming_tokens;
  const int most_outputs = streaming ? static_cast<int>(kPatchFloats) / rows : kPatchOutputs;
  const int tasks = (streaming ? kStreamingTasksPerThread : kTasksPerThread) * pool_.threads();
  group_panels_ = std::min(DivideUp(DivideUp(outputs, kernels_.panel_rows) * token_blocks_, tasks),
                           most_outputs / kernels_.panel_rows);

  inputs_ = RowOf(x, 0);
  if (rows == 1) return;  // One token is already a tile.
  auto* packed = packed_inputs_.data<float>();
  inputs_ = packed;
  const int packers = int64_t{rows} * x.cols < kParallelPackFloats ? 1 : tiles;
  pool_.Run(packers, [&](int task, int) {
    for (int tile = task; tile < tiles; tile += packers) {
      const int first = tile_starts_[tile];
      PackTile(x, first, tile_starts_[tile + 1] - first, packed + int64_t{first} * x.cols);
    }
  });
}

int LinearOps::GroupsOf(const Projection& projection) const {
  return DivideUp(projection.weight->rows, group_panels_ * kernels_.panel_rows);
}

LinearOps::Patch LinearOps::Multiply(const Projection& projection, int block, int group, int thread,
                                     int buffer) const {
  const auto& weight = static_cast<const PackedWeight&>(*projection.weight);
  const int tiles = static_cast<int>(tile_starts_.size()) - 1;
  const int first_tile = tiles * block / token_blocks_;
  const int end_tile = tiles * (block + 1) / token_blocks_;
  const int first_panel = group * group_panels_;
  const int panels = std::min(group_panels_, weight.panels() - first_panel);

  Patch patch;
  patch.first_token = tile_starts_[first_tile];
  patch.tokens = tile_starts_[end_tile] - patch.first_token;
  patch.first_output = first_panel * weight.panel_rows;
  patch.stride = panels * weight.panel_rows;
  patch.outputs = std::min(patch.stride, weight.rows - patch.first_output);
  patch.values = patches_.data<float>() + (2 * thread + buffer) * kPatchFloats;
  kernels_.multiply({.dtype = weight.dtype,
                     .weights = weight.panel(first_panel),
                     .panels = panels,
                     .depth = weight.cols,
                     .inputs = inputs_,
                     .tile_starts = &tile_starts_[first_tile],
                     .tiles = end_tile - first_tile,
                     .out = patch.values});
  if (projection.bias != nullptr) {
    const float* bias = RowOf(*projection.bias, 0) + patch.first_output;
    for (int t = 0; t < patch.tokens; ++t) {
      for (int i = 0; i < patch.outputs; ++i) patch.values[t * patch.stride + i] += bias[i];
    }
  }
  return patch;
}

}  // namespace sluice::cpu
