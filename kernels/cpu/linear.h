#pragma once

#include <array>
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
  LinearOps(const KernelTable& kernels, const IntegerKernelTable& integer_kernels, ThreadPool& pool)
      : kernels_(kernels), integer_kernels_(integer_kernels), pool_(pool) {}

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

  // x, in the form that some weights multiply: tiles of floats, or quantized tokens.
  struct Input {
    const float* x = nullptr;
    const void* prepared = nullptr;
    Pages storage;
  };

  // For projections that take x in one form. Their results start at `first_column`.
  void LinearRun(int rows, const Tensor& x, std::span<const Projection> projections,
                 int first_column, Tensor& out);
  // Sizes the tiles and tasks for a product with `outputs` columns in all, of weights like this.
  void Plan(int rows, int outputs, const Weight& weight);
  void Prepare(int rows, const Tensor& x, const Weight& weight, Input& input);
  int GroupsOf(const Projection& projection) const;
  // Multiplies one block of tokens by one group of panels, into one of the thread's two buffers.
  Patch Multiply(const Projection& projection, const Input& input, int block, int group, int thread,
                 int buffer) const;

  const KernelTable& kernels_;
  const IntegerKernelTable& integer_kernels_;
  ThreadPool& pool_;
  std::array<Input, 2> inputs_;  // The second is for a gate whose partner needs another form.
  Pages patches_;

  // The product in progress.
  std::vector<int> tile_starts_;
  int token_blocks_ = 0;
  int group_outputs_ = 0;
};

}  // namespace sluice::cpu
