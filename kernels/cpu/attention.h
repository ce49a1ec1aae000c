#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host_memory.h"

namespace sluice::cpu {

uint64_t PagedKvBytes(const KvShape& shape);
absl::StatusOr<std::unique_ptr<KvCache>> NewPagedKvCache(const KvShape& shape);

// RopeAndStoreKv and PagedAttention. All queries of a GQA group share each read of K and V.
class AttentionOps {
 public:
  AttentionOps(const KernelTable& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  absl::Status Reserve(const WorkLimits& limits);
  void SetBatch(const Batch& batch);

  void RopeAndStoreKv(Tensor& qkv, const Rotary& rotary, KvCache& cache, int layer);
  void PagedAttention(const Tensor& qkv, const KvCache& cache, int layer, int window, Tensor& out);

 private:
  // Some rows of one sequence. With a KV head it makes a task.
  struct Chunk {
    const SequenceSlice* slice = nullptr;
    int first_row = 0;
    int rows = 0;
    int first_position = 0;

    // Those that any of the rows sees.
    int FirstSegment(int window) const {
      return std::max(first_position + 1 - window, 0) / kSegmentTokens;
    }
    int Segments(int window) const {
      return (first_position + rows - 1) / kSegmentTokens + 1 - FirstSegment(window);
    }
  };
  // The arguments of PagedAttention.
  struct Call {
    const Tensor& qkv;
    const KvCache& cache;
    int layer;
    int window;
    Tensor& out;
  };
  class Queries;

  void FillRotations(const Rotary& rotary);
  void RotateRow(const Rotary& rotary, const KvShape& shape, int row, Tensor& qkv) const;
  // Each task folds all segments of its queries.
  void AttendWhole(const Call& call);
  // Each task takes some segments, which spreads a few long sequences over the threads. The same
  // segments are folded in the same order, so the bits are those of AttendWhole.
  void AttendSplit(const Call& call, int segments);

  const KernelTable& kernels_;
  ThreadPool& pool_;

  int rows_ = 0;
  std::vector<Chunk> chunks_;  // Costliest first.
  Pages rotations_;            // For each row, cosines then sines.
  Rotary rotations_of_;
  Pages state_sums_;
  std::vector<SoftmaxState> states_;
};

}  // namespace sluice::cpu
