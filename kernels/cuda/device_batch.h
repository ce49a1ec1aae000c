#pragma once

#include <vector>

#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/staging.h"

namespace sluice::cuda {

// The present batch in device memory, where one copy puts it. A step's copy follows the kernels of
// the step before in the stream, so one buffer serves all.
class DeviceBatch {
 public:
  DeviceBatch(Allocator& allocator, Staging& staging) : allocator_(allocator), staging_(staging) {}

  absl::Status Reserve(const WorkLimits& limits);

  // Uploads a batch, padded to `padded_rows`. The view covers its own rows.
  BatchView Upload(const Batch& batch, int padded_rows);

  // For a graph: covers all rows of whichever batch is later padded to `padded_rows`.
  BatchView ViewForRecording(int padded_rows) const;

  float* partials() const { return As<float>(partials_); }

 private:
  // Byte offsets. They depend on the padded rows alone, since a graph freezes them.
  struct Layout {
    size_t rows;
    size_t splits;
    size_t tiles;
  };

  static Layout LayoutFor(int padded_rows);
  BatchView ViewAt(const Layout& layout) const;

  Allocator& allocator_;
  Staging& staging_;
  WorkLimits limits_;
  AttentionResources resources_;
  size_t capacity_ = 0;
  Buffer buffer_;  // Counts, rows, splits, tiles, and the block tables.
  Buffer partials_;
  AttentionPlan plan_;
  std::vector<int> tables_;
};

}  // namespace sluice::cuda
