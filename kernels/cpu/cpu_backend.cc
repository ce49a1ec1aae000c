#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <vector>

#include "engine/base/machine.h"
#include "engine/base/status.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/linear.h"
#include "kernels/cpu/packed_weight.h"
#include "kernels/cpu/sampler.h"
#include "kernels/devices.h"

namespace sluice {
namespace cpu {
namespace {

class CpuBackend : public HostBackend {
 public:
  CpuBackend(const KernelTable& kernels, const IntegerKernelTable& integer_kernels, int threads)
      : kernels_(kernels),
        pool_(threads),
        packer_(kernels.panel_rows, integer_kernels.panel_rows, pool_),
        linear_(kernels, integer_kernels, pool_),
        attention_(kernels, pool_) {}

  std::string Description() const override {
    return Message("CPU (", kernels_.name, ", ", pool_.threads(),
                   pool_.threads() == 1 ? " thread)" : " threads)");
  }

  std::string Numerics() const override {
    return kernels_.fused_multiply_add ? "cpu-fma" : "cpu-unfused";
  }

  uint64_t KvBytes(const KvShape& shape) const override { return PagedKvBytes(shape); }

  absl::StatusOr<std::unique_ptr<Weight>> LoadWeight(const MatrixSource& source) override {
    return packer_.Pack(source);
  }

  absl::StatusOr<std::unique_ptr<KvCache>> NewKvCache(const KvShape& shape) override {
    return NewPagedKvCache(shape);
  }

  absl::Status Reserve(const WorkLimits& limits) override {
    RETURN_IF_ERROR(linear_.Reserve(limits));
    RETURN_IF_ERROR(attention_.Reserve(limits));
    samplers_.clear();
    for (int i = 0; i < pool_.threads(); ++i) samplers_.emplace_back(kernels_, limits.vocab_size);
    return absl::OkStatus();
  }

  void SetBatch(const Batch& batch) override {
    tokens_ = batch.tokens;
    attention_.SetBatch(batch);
  }

  void Embed(const Weight& table, TokenId first_token, Tensor& out) override {
    ForEachRow(static_cast<int>(tokens_.size()), [&](int row) {
      const int index = tokens_[row] - first_token;
      if (index >= 0 && index < table.rows) {
        static_cast<const PackedWeight&>(table).DecodeRow(index, RowOf(out, row));
      } else {
        std::fill_n(RowOf(out, row), out.cols, 0);
      }
    });
  }

  void AddNorm(int rows, const Tensor* delta, Tensor& residual, const Norm& norm,
               Tensor& out) override {
    const RowNorm plain = {.gain = RowOf(*norm.gain, 0),
                           .bias = norm.bias ? RowOf(*norm.bias, 0) : nullptr,
                           .epsilon = norm.epsilon,
                           .centered = norm.centered};
    ForEachRow(rows, [&](int row) {
      kernels_.add_norm(delta ? RowOf(*delta, row) : nullptr, RowOf(residual, row), plain, out.cols,
                        RowOf(out, row));
    });
  }

  void Gelu(int rows, GeluForm form, Tensor& x) override {
    const auto gelu = form == GeluForm::kErf ? kernels_.gelu_erf : kernels_.gelu_tanh;
    ForEachRow(rows, [&](int row) { gelu(RowOf(x, row), x.cols); });
  }

  void Linear(int rows, const Tensor& x, std::span<const Projection> projections,
              Tensor& out) override {
    linear_.Linear(rows, x, projections, out);
  }

  void GatedLinear(int rows, const Tensor& x, const Projection& gate, const Projection& up,
                   Tensor& out) override {
    linear_.GatedLinear(rows, x, gate, up, out);
  }

  void RopeAndStoreKv(Tensor& qkv, const Rotary& rotary, KvCache& cache, int layer) override {
    attention_.RopeAndStoreKv(qkv, rotary, cache, layer);
  }

  void PagedAttention(const Tensor& qkv, const KvCache& cache, int layer, int window,
                      Tensor& out) override {
    attention_.PagedAttention(qkv, cache, layer, window, out);
  }

  void Sample(const Tensor& logits, int usable_tokens, std::span<const SampleTask> tasks,
              std::span<SampleResult> results) override {
    pool_.Run(static_cast<int>(tasks.size()), [&](int row, int thread) {
      const std::span<const float> values(RowOf(logits, row), logits.cols);
      results[row] = samplers_[thread].Sample(values, usable_tokens, tasks[row]);
    });
  }

 private:
  template <typename Visit>
  void ForEachRow(int rows, const Visit& visit) {
    constexpr int kRowsPerTask = 8;
    pool_.Run(DivideUp(rows, kRowsPerTask), [&](int task, int) {
      const int end = std::min((task + 1) * kRowsPerTask, rows);
      for (int row = task * kRowsPerTask; row < end; ++row) visit(row);
    });
  }

  const KernelTable& kernels_;
  ThreadPool pool_;
  WeightPacker packer_;
  LinearOps linear_;
  AttentionOps attention_;
  std::vector<Sampler> samplers_;
  std::span<const TokenId> tokens_;
};

}  // namespace

std::unique_ptr<Backend> NewBackend(const KernelTable& kernels,
                                    const IntegerKernelTable& integer_kernels, int threads) {
  return std::make_unique<CpuBackend>(kernels, integer_kernels, threads);
}

}  // namespace cpu

absl::StatusOr<std::unique_ptr<Backend>> NewCpuBackend(const CpuOptions& options) {
  ASSIGN_OR_RETURN(const cpu::KernelTable* kernels, cpu::SelectKernels(options.isa));
  return cpu::NewBackend(*kernels, cpu::IntegerKernelsFor(*kernels),
                         options.threads > 0 ? options.threads : UsableCores());
}

}  // namespace sluice
