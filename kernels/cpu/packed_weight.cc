#include "kernels/cpu/packed_weight.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/base/status.h"

namespace sluice::cpu {
namespace {

constexpr size_t kRunBytes = 256 << 20;
constexpr size_t kCacheLine = 64;

// Where a row of a panel lies within each step. A bfloat16 row shares a word with the row half a
// panel on, so that one shift and one mask widen a step.
int PlaceInStep(const PackedWeight& weight, int row) {
  const int half = weight.panel_rows / 2;
  return weight.dtype == DType::kBFloat16 ? row % half * 2 + row / half : row;
}

template <typename Element>
void Interleave(const PackedWeight& weight, const std::byte* rows, int count, std::byte* panel) {
  constexpr int kColumnsInCache = 128;
  const int cols = weight.cols;
  const int step = weight.panel_rows;
  for (int begin = 0; begin < cols; begin += kColumnsInCache) {
    const int end = std::min(begin + kColumnsInCache, cols);
    for (int row = 0; row < count; ++row) {
      const auto* source = reinterpret_cast<const Element*>(rows) + row * cols;
      auto* destination = reinterpret_cast<Element*>(panel) + PlaceInStep(weight, row);
#pragma GCC unroll 8
      for (int col = begin; col < end; ++col) destination[col * step] = source[col];
    }
  }
}

template <typename Element>
void DecodeRowAs(const PackedWeight& weight, int row, float* values) {
  const auto* source = reinterpret_cast<const Element*>(weight.panel(row / weight.panel_rows)) +
                       PlaceInStep(weight, row % weight.panel_rows);
  std::array<Element, 256> gathered = {};
  for (int begin = 0; begin < weight.cols; begin += gathered.size()) {
    const int count = std::min<int>(gathered.size(), weight.cols - begin);
    for (int i = 0; i < count; ++i) gathered[i] = source[(begin + i) * weight.panel_rows];
    DecodeFloats(weight.dtype, gathered.data(), count, values + begin);
  }
}

}  // namespace

void PackedWeight::DecodeRow(int row, float* values) const {
  (dtype == DType::kFloat32 ? DecodeRowAs<float> : DecodeRowAs<uint16_t>)(*this, row, values);
}

WeightPacker::WeightPacker(int panel_rows, ThreadPool& pool)
    : panel_rows_(panel_rows), pool_(pool), staging_(pool.threads()) {}

absl::StatusOr<std::unique_ptr<PackedWeight>> WeightPacker::Pack(const MatrixSource& source) {
  auto weight = std::make_unique<PackedWeight>();
  weight->rows = source.rows;
  weight->cols = source.cols;
  weight->dtype = source.dtype;
  weight->panel_rows = panel_rows_;
  RETURN_IF_ERROR(Place(*weight));

  const auto interleave =
      source.dtype == DType::kFloat32 ? Interleave<float> : Interleave<uint16_t>;
  // A thread takes a run of panels, so that threads seldom fault on the same huge page.
  const int panels_per_task = DivideUp(weight->panels(), 4 * pool_.threads());
  std::vector<absl::Status> statuses(pool_.threads());
  pool_.Run(DivideUp(weight->panels(), panels_per_task), [&](int task, int thread) {
    std::vector<std::byte>& rows = staging_[thread];
    rows.resize(std::max(rows.size(), weight->panel_bytes()));
    const int end = std::min((task + 1) * panels_per_task, weight->panels());
    for (int panel = task * panels_per_task; panel < end && statuses[thread].ok(); ++panel) {
      const int count = std::min(panel_rows_, source.rows - panel * panel_rows_);
      statuses[thread] = source.read(panel * panel_rows_, count, rows.data());
      interleave(*weight, rows.data(), count, weight->panel(panel));
    }
  });
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  return weight;
}

absl::Status WeightPacker::Place(PackedWeight& weight) {
  const size_t bytes =
      (weight.panels() * weight.panel_bytes() + kCacheLine - 1) / kCacheLine * kCacheLine;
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
