#pragma once

#include <memory>
#include <vector>

#include "engine/base/rounding.h"
#include "kernels/backend.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host_memory.h"

namespace sluice::cpu {

// A weight in its stored encoding, laid out in panels (see PanelProduct and block_format.h). Zero
// rows fill the last.
struct PackedWeight : Weight {
  int panels() const { return DivideUp(rows, panel_rows); }
  std::byte* panel(int index) const { return data + index * panel_bytes; }
  // Of each weight, unless the encoding has integer codes.
  DType element_type() const {
    return quantization.encoding == Encoding::kFloat ? dtype : DType::kFloat8;
  }

  void DecodeRow(int row, float* values) const;

  int panel_rows = 0;
  size_t panel_bytes = 0;
  std::byte* data = nullptr;  // Within `storage`.
  Pages storage;
};

// Packs weights one after another into large runs of huge pages.
class WeightPacker {
 public:
  WeightPacker(int float_panel_rows, int integer_panel_rows, ThreadPool& pool);

  // Reads a panel at a time on every thread, so a load needs little more than its result.
  absl::StatusOr<std::unique_ptr<PackedWeight>> Pack(const MatrixSource& source);

 private:
  absl::Status Place(PackedWeight& weight);

  const int float_panel_rows_;
  const int integer_panel_rows_;
  ThreadPool& pool_;
  std::vector<std::vector<std::byte>> staging_;  // For each thread.
  Pages run_;
  size_t run_bytes_ = 0;
  size_t run_used_ = 0;
};

}  // namespace sluice::cpu
