// The single-threaded inner loops of one instruction set. Plain data only: this header is compiled
// for every set, and an inline function here could reach a processor that cannot run it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/base/kv_blocks.h"
#include "kernels/dtype.h"
#include "kernels/encoding.h"

namespace sluice::cpu {

// Consecutive panels of a packed weight times consecutive tiles of packed tokens.
//
// A panel holds KernelTable::panel_rows rows as [depth][panel_rows]. A tile holds at most
// KernelTable::tile_tokens tokens as [depth][its tokens]. Each output is one chain of
// multiply-adds in depth order, so no choice of tiles or panels can change its bits.
//
// A panel of kFloat8 ends with float32 scales, as [scales][panel_rows]. It has a chain for each
// kFp8BlockColumns steps, and a chain of those sums times their scales.
struct PanelProduct {
  DType dtype;
  bool scale_per_block;  // Otherwise a row of kFloat8 has one.
  const std::byte* weights;
  size_t panel_bytes;
  int panels;
  int depth;
  const float* inputs;     // All tiles; the one that starts at token t is at t * depth.
  const int* tile_starts;  // [tiles + 1]
  int tiles;
  float* out;  // [tokens of these tiles][panels * panel_rows]
};

// Integer products advance by stretches of the depth. A token's quantized inputs take at most
// kStretchInputBytes for each.
inline constexpr int kStretchValues = 256;
inline constexpr int kStretchInputBytes = 608;

// Consecutive panels of integer codes (see block_format.h) times consecutive quantized tokens. A
// block is summed exactly, and the blocks are added as floats in depth order, so here too no
// choice of tiles or panels can change an output's bits.
struct IntegerProduct {
  Encoding encoding;
  const std::byte* weights;
  size_t panel_bytes;
  int panels;
  int depth;
  const void* inputs;  // All tokens, as IntegerKernelTable::quantize left them.
  const float* x;      // All tokens as they were, [tokens][depth].
  int all_tokens;
  int first_token;
  int tokens;
  float* out;  // [tokens][panels * panel_rows]
};

// Attention is computed over fixed ranges of absolute positions, which are then folded in order.
inline constexpr int kSegmentTokens = 256;
inline constexpr int kSegmentBlocks = kSegmentTokens / kBlockTokens;
inline constexpr int kQueryTile = 6;

// Softmax-weighted values over some positions, not yet divided by the total weight.
struct SoftmaxState {
  float best;   // The highest score; weights are relative to it.
  float total;  // 0 where no position was visible.
  float* sum;   // [padded_dim]
};

// Up to kQueryTile queries against one segment of one KV head.
struct SegmentAttention {
  DType dtype;
  int head_dim;
  int padded_dim;  // head_dim rounded up to 16.
  float scale;
  // Each block holds keys [head_dim][kBlockTokens], then values [kBlockTokens][padded_dim].
  const std::byte* blocks[kSegmentBlocks];
  // The blocks that will be read next, whose keys are fetched meanwhile. Any may be null.
  const std::byte* next_blocks[kSegmentBlocks];
  int count;
  const float* queries[kQueryTile];
  // Query q sees the positions in [begins[q], ends[q]). Both ascend with q. Only the blocks from
  // the first begin to the last end are read.
  int begins[kQueryTile];
  int ends[kQueryTile];
  SoftmaxState* states;  // [count], filled in.
};

// Norm, over plain floats.
struct RowNorm {
  const float* gain;
  const float* bias;  // May be null.
  float epsilon;
  bool centered;
};

// Processors differ in how many streams, and whether prefetching, read memory fastest.
inline constexpr int kReadPatterns = 3;

struct KernelTable {
  const char* name;
  bool fused_multiply_add;  // Tables that agree in this give the same bits.
  int panel_rows;
  int tile_tokens;
  int streaming_tokens;  // Up to this many, a product reads its panels straight through.

  void (*multiply)(const PanelProduct& product);
  void (*attend)(const SegmentAttention& segment);

  // `delta` may be null, and `out` may be the residual.
  void (*add_norm)(const float* delta, float* residual, const RowNorm& norm, int count, float* out);
  void (*gelu_erf)(float* values, int count);
  void (*gelu_tanh)(float* values, int count);
  void (*gated_silu)(const float* gate, const float* up, int count, float* out);
  // Turns the pairs (head[i], head[i + pairs]).
  void (*rotate)(const float* cosines, const float* sines, int pairs, float* head);
  float (*maximum)(const float* values, int count);
  bool (*all_finite)(const float* values, int count);
  // out = exp((values - best) * scale), which may overwrite values. Returns their sum.
  float (*exponentiate)(const float* values, int count, float best, float scale, float* out);

  // For measuring the machine. `bytes` is a multiple of 4096; `pattern` is below kReadPatterns.
  float (*read_memory)(const std::byte* memory, size_t bytes, int pattern);
  // Returns the number of floating-point operations done.
  double (*spin_multiply_adds)(int64_t rounds);
};

// Apart from KernelTable, since AVX-512 and NEON come with and without integer dot products.
struct IntegerKernelTable {
  int panel_rows;  // Divides that of the KernelTable that it goes with.

  // Fills a token's part of `inputs`.
  void (*quantize)(const Quantization& quantization, const float* x, int depth, int token,
                   int all_tokens, void* inputs);
  void (*multiply)(const IntegerProduct& product);
};

extern const KernelTable kPortableKernels;
extern const KernelTable kAvx2Kernels;
extern const KernelTable kAvx512Kernels;
extern const IntegerKernelTable kPortableIntegerKernels;
extern const IntegerKernelTable kAvx2IntegerKernels;
extern const IntegerKernelTable kVnniIntegerKernels;
extern const IntegerKernelTable kNeonDotIntegerKernels;

}  // namespace sluice::cpu
