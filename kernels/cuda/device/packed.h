// Quantized weights as the GPU holds them, and the kernels that read them.
//
// A thread decodes a unit of 32 consecutive weights of a row. FP8 and int8 stay row-major, as
// cuBLASLt needs, with rows padded to whole units and the scales apart. GGUF's blocks are regrouped
// into records of 8 rows, so that a warp reads each field of 8 rows × 4 units in one piece.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device/batch_view.h"
#include "kernels/cuda/device/gemm.h"
#include "kernels/encoding.h"

namespace sluice::cuda {

inline constexpr int kUnitWeights = 32;
inline constexpr int kRecordRows = 8;

// A record has four arrays:
//   low, high  For each unit, the low and the high bits of its codes. In an array of b bits, code
//              4j + i is in byte i of word j / (8 / b), at bit b * (j % (8 / b)).
//   groups     For blocks of 256, two bytes a unit: the scales of its halves, with the minimums as
//              high nibbles if there are any, or else the unit's scale and minimum.
//   blocks     For each block, its float16 scale and, if there is one, its minimum.
struct RecordLayout {
  constexpr explicit RecordLayout(Encoding encoding)
      : gguf(GgufLayoutOf(encoding)),
        low_bits(gguf.code_bits == 8   ? 8
                 : gguf.code_bits >= 4 ? 4
                                       : 2),
        high_bits(gguf.code_bits - low_bits),
        large_blocks(gguf.weights > kUnitWeights),
        units(large_blocks ? 8 : 4),
        block_bytes(gguf.has_minimum ? 4 : 2),
        high(kRecordRows * units * 4 * low_bits),
        groups(high + kRecordRows * units * 4 * high_bits),
        blocks(groups + (large_blocks ? kRecordRows * units * 2 : 0)),
        bytes(blocks + kRecordRows * (large_blocks ? 1 : units) * block_bytes) {}

  // The bytes of 8 rows.
  constexpr size_t BandBytes(int cols) const {
    return static_cast<size_t>(CeilDiv(cols, units * kUnitWeights)) * bytes;
  }
  constexpr size_t RecordOffset(unsigned row, unsigned unit, int cols) const {
    return row / kRecordRows * BandBytes(cols) + static_cast<size_t>(unit / units) * bytes;
  }
  // A unit's index in the first three arrays, and its block's in the last.
  constexpr unsigned Slot(unsigned row, unsigned unit) const {
    return unit % units / 4 * 32 + row % kRecordRows * 4 + unit % 4;
  }
  constexpr unsigned BlockSlot(unsigned slot) const { return large_blocks ? slot % 32 / 4 : slot; }

  GgufLayout gguf;
  int low_bits;
  int high_bits;
  bool large_blocks;
  int units;  // Of each row.
  int block_bytes;
  int high, groups, blocks;  // Where those arrays start.
  int bytes;
};

constexpr int ByteRowStride(int cols) { return RoundUp(cols, kUnitWeights); }
constexpr int ScalesPerRow(Encoding encoding, int cols) {
  return encoding == Encoding::kFp8Blocks ? CeilDiv(cols, kFp8BlockColumns) : 1;
}

struct PackedMatrix {
  const void* data = nullptr;
  const float* scales = nullptr;  // Not for GGUF. Each multiplies a code as it is.
  Encoding encoding = Encoding::kFloat;
  int cols = 0;
};

// As LaunchGemm, for parts in one encoding. Weights are decoded in registers and
// rounded to x's type. The order of the sum is fixed, but is not LaunchGemm's.
void LaunchPackedGemm(Stream& stream, Encoding encoding, const GemmArgs& args);

// Decodes rows into `out`: those from `first_row` on, or with `tokens` the batch's, as Embed does.
struct ExpandArgs {
  PackedMatrix weight;
  int rows = 0;
  Matrix out;
  int first_row = 0;
  TokenLookup tokens = {};
};
void LaunchExpand(Stream& stream, const ExpandArgs& args);

}  // namespace sluice::cuda
