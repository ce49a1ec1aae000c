#include "kernels/cpu/linear.h"

#include <algorithm>

#include "engine/base/rounding.h"
#include "engine/base/status.h"
#include "kernels/cpu/block_format.h"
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
// Up to this many tokens, a product with integer codes reads each weight once.
constexpr int kIntegerStreamingTokens = 32;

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

int OutputsOf(std::span<const Projection> projections) {
  int outputs = 0;
  for (const Projection& projection : projections) outputs += projection.weight->rows;
  return outputs;
}

bool TakeSameInput(const Projection& a, const Projection& b) {
  const Quantization& first = a.weight->quantization;
  const Quantization& second = b.weight->quantization;
  return first == second || (!HasIntegerCodes(first.encoding) && !HasIntegerCodes(second.encoding));
}

}  // namespace

absl::Status LinearOps::Reserve(const WorkLimits& limits) {
  const size_t input_bytes =
      limits.rows *
      std::max<size_t>(sizeof(float) * limits.widest_input,
                       kStretchInputBytes * DivideUp(limits.widest_input, kStretchValues));
  for (Input& input : inputs_) {
    ASSIGN_OR_RETURN(input.storage, Pages::Allocate(input_bytes));
  }
  ASSIGN_OR_RETURN(patches_, Pages::Allocate(sizeof(float) * kPatchFloats * 2 * pool_.threads()));
  tile_starts_.reserve(limits.rows + 1);
  return absl::OkStatus();
}

void LinearOps::Linear(int rows, const Tensor& x, std::span<const Projection> projections,
                       Tensor& out) {
  int column = 0;
  while (!projections.empty()) {
    size_t count = 1;
    while (count < projections.size() && TakeSameInput(projections[0], projections[count])) ++count;
    LinearRun(rows, x, projections.first(count), column, out);
    column += OutputsOf(projections.first(count));
    projections = projections.subspan(count);
  }
}

void LinearOps::LinearRun(int rows, const Tensor& x, std::span<const Projection> projections,
                          int first_column, Tensor& out) {
  Plan(rows, OutputsOf(projections), *projections[0].weight);
  Prepare(rows, x, *projections[0].weight, inputs_[0]);
  int groups = 0;
  for (const Projection& projection : projections) groups += GroupsOf(projection);
  pool_.Run(token_blocks_ * groups, [&](int task, int thread) {
    const Projection* projection = projections.data();
    int group = task % groups;
    int column = first_column;
    for (; group >= GroupsOf(*projection); ++projection) {
      group -= GroupsOf(*projection);
      column += projection->weight->rows;
    }
    const Patch patch = Multiply(*projection, inputs_[0], task / groups, group, thread, 0);
    for (int t = 0; t < patch.tokens; ++t) {
      std::copy_n(patch.values + t * patch.stride, patch.outputs,
                  RowOf(out, patch.first_token + t) + column + patch.first_output);
    }
  });
}

void LinearOps::GatedLinear(int rows, const Tensor& x, const Projection& gate, const Projection& up,
                            Tensor& out) {
  Plan(rows, out.cols, *gate.weight);
  Prepare(rows, x, *gate.weight, inputs_[0]);
  const bool shared = TakeSameInput(gate, up);
  if (!shared) Prepare(rows, x, *up.weight, inputs_[1]);
  const int groups = GroupsOf(gate);
  pool_.Run(token_blocks_ * groups, [&](int task, int thread) {
    const Patch gates = Multiply(gate, inputs_[0], task / groups, task % groups, thread, 0);
    const Patch ups =
        Multiply(up, inputs_[shared ? 0 : 1], task / groups, task % groups, thread, 1);
    for (int t = 0; t < gates.tokens; ++t) {
      kernels_.gated_silu(gates.values + t * gates.stride, ups.values + t * ups.stride,
                          gates.outputs, RowOf(out, gates.first_token + t) + gates.first_output);
    }
  });
}

void LinearOps::Plan(int rows, int outputs, const Weight& weight) {
  // Tiles of nearly equal size: 16 tokens are 8 and 8, not 12 and a slow 4.
  const int tiles = DivideUp(rows, kernels_.tile_tokens);
  tile_starts_.resize(tiles + 1);
  for (int tile = 0; tile <= tiles; ++tile) tile_starts_[tile] = int64_t{rows} * tile / tiles;
  token_blocks_ = DivideUp(tiles, kPatchTokens / kernels_.tile_tokens);

  const bool integers = HasIntegerCodes(weight.quantization.encoding);
  const bool streaming = rows <= (integers ? kIntegerStreamingTokens : kernels_.streaming_tokens);
  const int most_outputs = streaming ? static_cast<int>(kPatchFloats) / rows : kPatchOutputs;
  const int tasks = (streaming ? kStreamingTasksPerThread : kTasksPerThread) * pool_.threads();
  const int group_panels =
      std::min(DivideUp(DivideUp(outputs, kernels_.panel_rows) * token_blocks_, tasks),
               most_outputs / kernels_.panel_rows);
  group_outputs_ = group_panels * kernels_.panel_rows;
}

void LinearOps::Prepare(int rows, const Tensor& x, const Weight& weight, Input& input) {
  const bool integers = HasIntegerCodes(weight.quantization.encoding);
  input.prepared = input.x = RowOf(x, 0);
  if (rows == 1 && !integers) return;  // One token is already a tile.
  auto* packed = input.storage.data<float>();
  input.prepared = packed;
  const int tiles = static_cast<int>(tile_starts_.size()) - 1;
  const int packers = int64_t{rows} * x.cols < kParallelPackFloats ? 1 : tiles;
  pool_.Run(packers, [&](int task, int) {
    for (int tile = task; tile < tiles; tile += packers) {
      const int first = tile_starts_[tile];
      const int end = tile_starts_[tile + 1];
      if (integers) {
        for (int token = first; token < end; ++token) {
          integer_kernels_.quantize(weight.quantization, RowOf(x, token), x.cols, token, rows,
                                    packed);
        }
      } else {
        PackTile(x, first, end - first, packed + int64_t{first} * x.cols);
      }
    }
  });
}

int LinearOps::GroupsOf(const Projection& projection) const {
  return DivideUp(projection.weight->rows, group_outputs_);
}

LinearOps::Patch LinearOps::Multiply(const Projection& projection, const Input& input, int block,
                                     int group, int thread, int buffer) const {
  const auto& weight = static_cast<const PackedWeight&>(*projection.weight);
  const int tiles = static_cast<int>(tile_starts_.size()) - 1;
  const int first_tile = tiles * block / token_blocks_;
  const int end_tile = tiles * (block + 1) / token_blocks_;
  const int group_panels = group_outputs_ / weight.panel_rows;
  const int first_panel = group * group_panels;
  const int panels = std::min(group_panels, weight.panels() - first_panel);

  Patch patch;
  patch.first_token = tile_starts_[first_tile];
  patch.tokens = tile_starts_[end_tile] - patch.first_token;
  patch.first_output = first_panel * weight.panel_rows;
  patch.stride = panels * weight.panel_rows;
  patch.outputs = std::min(patch.stride, weight.rows - patch.first_output);
  patch.values = patches_.data<float>() + (2 * thread + buffer) * kPatchFloats;
  const Encoding encoding = weight.quantization.encoding;
  if (HasIntegerCodes(encoding)) {
    integer_kernels_.multiply({.encoding = encoding,
                               .weights = weight.panel(first_panel),
                               .panel_bytes = weight.panel_bytes,
                               .panels = panels,
                               .depth = weight.cols,
                               .inputs = input.prepared,
                               .x = input.x,
                               .all_tokens = tile_starts_.back(),
                               .first_token = patch.first_token,
                               .tokens = patch.tokens,
                               .out = patch.values});
  } else {
    kernels_.multiply({.dtype = weight.element_type(),
                       .scale_per_block = encoding == Encoding::kFp8Blocks,
                       .weights = weight.panel(first_panel),
                       .panel_bytes = weight.panel_bytes,
                       .panels = panels,
                       .depth = weight.cols,
                       .inputs = static_cast<const float*>(input.prepared),
                       .tile_starts = &tile_starts_[first_tile],
                       .tiles = end_tile - first_tile,
                       .out = patch.values});
  }
  if (projection.bias != nullptr) {
    const float* bias = RowOf(*projection.bias, 0) + patch.first_output;
    for (int t = 0; t < patch.tokens; ++t) {
      for (int i = 0; i < patch.outputs; ++i) patch.values[t * patch.stride + i] += bias[i];
    }
  }
  return patch;
}

}  // namespace sluice::cpu
