#include "kernels/cpu/packed_weight.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "engine/base/status.h"
#include "kernels/cpu/block_format.h"
#include "kernels/cpu/block_panel.h"
#include "kernels/cpu/transpose.h"

namespace sluice::cpu {
namespace {

constexpr size_t kRunBytes = 256 << 20;
constexpr size_t kCacheLine = 64;
constexpr int kMostPanelRows = 32;

// Where a row of a panel lies within each step. A bfloat16 row shares a word with the row half a
// panel on, so that one shift and one mask widen a step.
int PlaceInStep(const PackedWeight& weight, int row) {
  const int half = weight.panel_rows / 2;
  return weight.element_type() == DType::kBFloat16 ? row % half * 2 + row / half : row;
}

// The columns that a panel has room for.
int PaddedColumns(const Weight& weight) {
  return weight.quantization.encoding == Encoding::kInt8 ? RoundUp(weight.cols, kSpanValues)
                                                         : weight.cols;
}

// Where a row of FP8 or LLM.int8() has a scale.
float& ScaleOf(const PackedWeight& weight, int row, int index) {
  std::byte* scales =
      weight.panel(row / weight.panel_rows) + PaddedColumns(weight) * weight.panel_rows;
  return reinterpret_cast<float*>(scales)[index * weight.panel_rows + row % weight.panel_rows];
}

// Fills a panel's steps from its first `count` rows.
template <typename Element>
void Interleave(const PackedWeight& weight, const std::byte* rows, size_t row_bytes, int count,
                std::byte* panel) {
  constexpr int kSide = kSquareSide<Element>;
  const int step = weight.panel_rows;
  std::array<const Element*, kMostPanelRows> sources = {};
  for (int row = 0; row < count; ++row) {
    sources[PlaceInStep(weight, row)] = reinterpret_cast<const Element*>(rows + row * row_bytes);
  }
  auto* steps = reinterpret_cast<Element*>(panel);
  const int squared = count == step && step >= kSide ? weight.cols / kSide * kSide : 0;
  for (int col = 0; col < squared; col += kSide) {
    for (int place = 0; place < step; place += kSide) {
      TransposeSquare(&sources[place], col, steps + col * step + place, step);
    }
  }
  for (int place = 0; place < step; ++place) {
    for (int col = squared; sources[place] != nullptr && col < weight.cols; ++col) {
      steps[col * step + place] = sources[place][col];
    }
  }
}

int ColumnsPerScale(const Weight& weight) {
  return weight.quantization.encoding == Encoding::kFp8Blocks ? kFp8BlockColumns : weight.cols;
}

bool HasFloat8Nan(const std::byte* codes, int count) {
  uint8_t largest = 0;
  for (int i = 0; i < count; ++i)
    largest = std::max(largest, std::to_integer<uint8_t>(codes[i] << 1));
  return largest == 0xfe;
}

// The kernels decode FP8 faster by taking its NaN for a number, so the scale carries that instead.
void PackScales(const std::byte* source, int row, PackedWeight& weight) {
  const int columns = ColumnsPerScale(weight);
  for (int first = 0; first < weight.cols; first += columns) {
    float& scale = ScaleOf(weight, row, first / columns);
    std::memcpy(&scale, source + weight.cols + first / columns * sizeof(scale), sizeof(scale));
    if (weight.quantization.encoding != Encoding::kInt8 &&
        HasFloat8Nan(source + first, std::min(columns, weight.cols - first))) {
      scale = std::numeric_limits<float>::quiet_NaN();
    }
  }
}

// Packs `count` rows as they were read.
void PackPanel(const std::byte* rows, int count, int panel, PackedWeight& weight) {
  const Encoding encoding = weight.quantization.encoding;
  const size_t row_bytes = RowBytes(encoding, weight.dtype, weight.cols);
  const int first_row = panel * weight.panel_rows;
  if (HasIntegerCodes(encoding)) {
    for (int i = 0; i < count; ++i) PackBlocks(rows + i * row_bytes, first_row + i, weight);
  } else {
    const size_t size = SizeOf(weight.element_type());
    const auto interleave = size == 4   ? Interleave<float>
                            : size == 2 ? Interleave<uint16_t>
                                        : Interleave<uint8_t>;
    interleave(weight, rows, row_bytes, count, weight.panel(panel));
  }
  if (encoding == Encoding::kFloat || IsGguf(encoding)) return;
  for (int i = 0; i < count; ++i) PackScales(rows + i * row_bytes, first_row + i, weight);
}

template <typename Element>
void DecodeRowAs(const PackedWeight& weight, int row, float* values) {
  const auto* source = reinterpret_cast<const Element*>(weight.panel(row / weight.panel_rows)) +
                       PlaceInStep(weight, row % weight.panel_rows);
  std::array<Element, 256> gathered = {};
  for (int begin = 0; begin < weight.cols; begin += gathered.size()) {
    const int count = std::min<int>(gathered.size(), weight.cols - begin);
    for (int i = 0; i < count; ++i) gathered[i] = source[(begin + i) * weight.panel_rows];
    DecodeFloats(weight.element_type(), gathered.data(), count, values + begin);
  }
}

void ApplyScales(const PackedWeight& weight, int row, float* values) {
  const int columns = ColumnsPerScale(weight);
  for (int first = 0; first < weight.cols; first += columns) {
    float scale = ScaleOf(weight, row, first / columns);
    if (weight.quantization.encoding == Encoding::kInt8) scale /= 127;
    for (int i = first; i < std::min(first + columns, weight.cols); ++i) values[i] *= scale;
  }
}

}  // namespace

void PackedWeight::DecodeRow(int row, float* values) const {
  const Encoding encoding = quantization.encoding;
  if (encoding == Encoding::kFloat) {
    return (dtype == DType::kFloat32 ? DecodeRowAs<float> : DecodeRowAs<uint16_t>)(*this, row,
                                                                                   values);
  }
  (HasIntegerCodes(encoding) ? DecodeBlocks : DecodeRowAs<uint8_t>)(*this, row, values);
  if (!IsGguf(encoding)) ApplyScales(*this, row, values);
}

WeightPacker::WeightPacker(int float_panel_rows, int integer_panel_rows, ThreadPool& pool)
    : float_panel_rows_(float_panel_rows),
      integer_panel_rows_(integer_panel_rows),
      pool_(pool),
      staging_(pool.threads()) {}

absl::StatusOr<std::unique_ptr<PackedWeight>> WeightPacker::Pack(const MatrixSource& source) {
  auto weight = std::make_unique<PackedWeight>();
  weight->rows = source.rows;
  weight->cols = source.cols;
  weight->dtype = source.dtype;
  weight->quantization = source.quantization;
  const Encoding encoding = source.quantization.encoding;
  const int panel_rows = HasIntegerCodes(encoding) ? integer_panel_rows_ : float_panel_rows_;
  weight->panel_rows = panel_rows;
  weight->panel_bytes = panel_rows * RowBytes(encoding, source.dtype, PaddedColumns(*weight));
  RETURN_IF_ERROR(Place(*weight));

  // A thread takes a run of panels, so that threads seldom fault on the same huge page.
  const int panels_per_task = DivideUp(weight->panels(), 4 * pool_.threads());
  std::vector<absl::Status> statuses(pool_.threads());
  pool_.Run(DivideUp(weight->panels(), panels_per_task), [&](int task, int thread) {
    std::vector<std::byte>& rows = staging_[thread];
    rows.resize(std::max(rows.size(), weight->panel_bytes));
    const int end = std::min((task + 1) * panels_per_task, weight->panels());
    for (int panel = task * panels_per_task; panel < end && statuses[thread].ok(); ++panel) {
      const int count = std::min(panel_rows, source.rows - panel * panel_rows);
      statuses[thread] = source.read(panel * panel_rows, count, rows.data());
      if (statuses[thread].ok()) PackPanel(rows.data(), count, panel, *weight);
    }
  });
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  return weight;
}

absl::Status WeightPacker::Place(PackedWeight& weight) {
  const size_t bytes = RoundUp(weight.panels() * weight.panel_bytes, kCacheLine);
  if (run_used_ + bytes > run_bytes_) {
    ASSIGN_OR_RETURN(run_, Pages::Allocate(std::max(bytes, kRunBytes)));
    run_bytes_ = std::max(bytes, kRunBytes);
    run_used_ = 0;
  }
  weight.storage = run_;
  weight.data = run_.data() + run_used_;
  run_used_ += bytes;
  return absl::OkStatus();
}

}  // namespace sluice::cpu
