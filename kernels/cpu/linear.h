#pragma once

#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/host_memory.h"

namespace sluice::cpu {

// Linear and GatedLinear: splits tokens and outputs, never the depth, among the threads.
class LinearOps {
 public:
  LinearOps(const KernelTable& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  absl::Status Reserve(const WorkLimits& limits);

  void Linear(int rows, const Tensor& x, std::span<const Projection> projections, Tensor& out);
  void GatedLinear(int rows, const Tensor& x, const Projection& gate, const Projection& up,
                   Tensor& out);

 private:
  // One task's results: [tokens][stride], of which `outputs` columns count.
  struct Patch {
    int first_token = 0;
    int tokens = 0;
    int first_output = 0;
    int outputs = 0;
    int stride = 0;
    float* values = nullptr;
  };

  // Packs x into tiles and sizes the tasks for a product with `outputs` columns in all.
  void Prepare(int rows, const Tensor& x, int outputs);
  int GroupsOf(const Projection& projection) const;
  // Multiplies one block of tokens by one group of panels, into one of the thread's two buffers.
  Patch Multiply(const Projection& projection, int block, int group, int thread, int buffer) const;

  const KernelTable& kernels_;
  ThreadPool& pool_;
  Pages packed_inputs_;
  Pages patches_;

  // The product in progress.
  const float* inputs_ = nullptr;
  std::vector<int> tile_starts_;
  int token_blocks_ = 0;
  int group_panels_ = 0;
};

}  // namespace sluice::cpu
