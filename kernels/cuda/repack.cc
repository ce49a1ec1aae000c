#include "kernels/cuda/repack.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "engine/base/status.h"
#include "kernels/cuda/device/packed.h"

namespace sluice::cuda {
namespace {

// Puts `bits` of each code of a unit, from bit `shift` up, into as many words.
void PackField(const uint8_t* codes, int bits, int shift, std::byte* to) {
  const uint32_t mask = 0x01010101U * ((1U << bits) - 1);
  for (int word = 0; word < bits; ++word) {
    uint32_t packed = 0;
    for (int place = 0; place < 8; place += bits, codes += 4) {
      uint32_t four = 0;
      std::memcpy(&four, codes, sizeof(four));
      packed |= (four >> shift & mask) << place;
    }
    std::memcpy(to + word * sizeof(packed), &packed, sizeof(packed));
  }
}

// `index` is the unit's within the block.
std::array<uint8_t, 2> GroupBytes(const GgufLayout& gguf, const GgufBlock& block, int index) {
  if (gguf.group == kUnitWeights) {
    return {static_cast<uint8_t>(block.scales[index]), block.minimums[index]};
  }
  const auto half = [&](int group) {
    return static_cast<uint8_t>(block.scales[group] | block.minimums[group] << 4);
  };
  return {half(2 * index), half(2 * index + 1)};
}

void PackGgufRow(Encoding encoding, const std::byte* stored, int cols, int row, std::byte* data) {
  const RecordLayout layout(encoding);
  const int block_units = layout.gguf.weights / kUnitWeights;
  GgufBlock block;
  for (int first = 0; first * kUnitWeights < cols; first += block_units) {
    UnpackGgufBlock(encoding, stored, block);
    stored += layout.gguf.bytes;
    std::byte* record = data + layout.RecordOffset(row, first, cols);
    const std::array<uint16_t, 2> factors = {block.scale, block.minimum};
    std::memcpy(
        record + layout.blocks + layout.BlockSlot(layout.Slot(row, first)) * layout.block_bytes,
        factors.data(), layout.block_bytes);
    for (int i = 0; i < block_units; ++i) {
      const unsigned slot = layout.Slot(row, first + i);
      const uint8_t* codes = &block.codes[i * kUnitWeights];
      PackField(codes, layout.low_bits, 0, record + slot * 4 * layout.low_bits);
      PackField(codes, layout.high_bits, layout.low_bits,
                record + layout.high + slot * 4 * layout.high_bits);
      if (!layout.large_blocks) continue;
      std::memcpy(record + layout.groups + slot * 2, GroupBytes(layout.gguf, block, i).data(), 2);
    }
  }
}

void PackByteRow(Encoding encoding, const std::byte* stored, int cols, int row, std::byte* data,
                 std::byte* scales) {
  std::memcpy(data + static_cast<size_t>(row) * ByteRowStride(cols), stored, cols);
  const int count = ScalesPerRow(encoding, cols);
  for (int i = 0; i < count; ++i) {
    float scale = 0;
    std::memcpy(&scale, stored + cols + i * sizeof(scale), sizeof(scale));
    if (encoding == Encoding::kInt8) scale /= 127;
    std::memcpy(scales + (static_cast<size_t>(row) * count + i) * sizeof(scale), &scale,
                sizeof(scale));
  }
}

}  // namespace

Footprint FootprintOf(const MatrixSource& source, DType dtype, int rows) {
  const Encoding encoding = source.quantization.encoding;
  if (encoding == Encoding::kFloat) return {rows * Matrix{nullptr, dtype, source.cols}.row_bytes()};
  if (IsGguf(encoding)) {
    return {CeilDiv(rows, kRecordRows) * RecordLayout(encoding).BandBytes(source.cols)};
  }
  return {static_cast<size_t>(rows) * ByteRowStride(source.cols),
          sizeof(float) * rows * ScalesPerRow(encoding, source.cols)};
}

absl::Status ReadRepacked(const MatrixSource& source, DType dtype, int first_row, int count,
                          std::byte* data, std::byte* scales) {
  const Encoding encoding = source.quantization.encoding;
  const Matrix floats = {data, dtype, source.cols};
  if (encoding == Encoding::kFloat && source.dtype == dtype && floats.stride() == floats.cols) {
    return source.read(first_row, count, data);
  }
  std::fill_n(data, FootprintOf(source, dtype, count).data, std::byte{0});
  // A batch of rows stays in the cache between reading and packing.
  const int batch = std::max<int>(1, (256 << 10) / source.row_bytes());
  std::vector<std::byte> bytes(batch * source.row_bytes());
  std::vector<float> values(encoding == Encoding::kFloat ? source.cols : 0);
  for (int row = 0; row < count; ++row) {
    if (row % batch == 0) {
      RETURN_IF_ERROR(source.read(first_row + row, std::min(batch, count - row), bytes.data()));
    }
    const std::byte* stored = &bytes[row % batch * source.row_bytes()];
    if (encoding == Encoding::kFloat) {
      DecodeFloats(source.dtype, stored, values.size(), values.data());
      EncodeFloats(dtype, values.data(), values.size(), data + row * floats.row_bytes());
    } else if (IsGguf(encoding)) {
      PackGgufRow(encoding, stored, source.cols, row, data);
    } else {
      PackByteRow(encoding, stored, source.cols, row, data, scales);
    }
  }
  return absl::OkStatus();
}

}  // namespace sluice::cuda
