#include "kernels/cuda/products.h"

#include <array>

#include "engine/base/status.h"
#include "kernels/cuda/device/rowwise.h"
#include "kernels/cuda/parts.h"

namespace sluice::cuda {
namespace {

bool HasFloats(const Projection& projection) {
  return projection.weight->quantization.encoding == Encoding::kFloat;
}

}  // namespace

absl::Status Products::Reserve(const WorkLimits& limits) {
  gate_and_up_.reset();
  RETURN_IF_ERROR(quantized_.Reserve(limits));
  if (blas_ == nullptr && dtype_ != DType::kFloat32 && !quantized_.expected())
    return absl::OkStatus();
  const size_t row_bytes = Matrix{nullptr, dtype_, limits.widest_gate}.row_bytes();
  ASSIGN_OR_RETURN(gate_and_up_,
                   allocator_.ZeroedDevice(2 * row_bytes * limits.rows, "activations"));
  return absl::OkStatus();
}

bool Products::UsesBlas(int rows) const {
  return blas_ != nullptr && (rows > kMostStreamingRows || dtype_ == DType::kFloat32);
}

void Products::Linear(int rows, const Matrix& x, std::span<const Projection> projections,
                      const Matrix& out) {
  if (rows > 0) Apply(rows, x, projections, out, 0);
}

void Products::GatedLinear(int rows, const Matrix& x, const Projection& gate, const Projection& up,
                           const Matrix& out) {
  if (rows == 0) return;
  Stream& stream = allocator_.stream();
  const Quantization& quantization = gate.weight->quantization;
  if (dtype_ != DType::kFloat32 && quantization == up.weight->quantization) {
    const GemmArgs fused = {rows, x, out, {PartOf(gate, 0), PartOf(up, 0)}, 2, /*gated=*/true};
    if (HasFloats(gate) && !UsesBlas(rows)) return LaunchGemm(stream, fused);
    if (!HasFloats(gate) && quantized_.TakesPlainly(rows, quantization)) {
      return LaunchPackedGemm(stream, quantization.encoding, fused);
    }
  }
  const Matrix both = {gate_and_up_.get(), dtype_, 2 * out.stride()};
  if (out.cols == out.stride()) {
    Apply(rows, x, std::array{gate, up}, both, 0);
  } else {
    Apply(rows, x, {&gate, 1}, both, 0);
    Apply(rows, x, {&up, 1}, both, out.stride());
  }
  Produce(rows, out,
          [&](const Fp8Rows& rounded) { LaunchGate(stream, rows, {both, out, rounded}); });
}

void Products::Apply(int rows, const Matrix& x, std::span<const Projection> projections,
                     const Matrix& out, int first_column) {
  const auto alike = [](const Weight& a, const Weight& b) {
    return a.quantization == b.quantization;
  };
  ForEachRun(projections, first_column, alike, [&](std::span<const Projection> run, int column) {
    HasFloats(run.front()) ? ApplyFloats(rows, x, run, out, column)
                           : quantized_.Apply(rows, x, run, out, column);
  });
}

void Products::ApplyFloats(int rows, const Matrix& x, std::span<const Projection> projections,
                           const Matrix& out, int first_column) {
  Stream& stream = allocator_.stream();
  const auto ours = [&](std::span<const Projection> run, int column) {
    ForEachGemm({rows, x, out}, run, column, [&](const GemmArgs& args) {
      dtype_ == DType::kFloat32 ? LaunchFloatGemm(stream, args) : LaunchGemm(stream, args);
    });
  };
  if (!UsesBlas(rows)) return ours(projections, first_column);
  ForEachRun(projections, first_column, Adjoin, [&](std::span<const Projection> run, int column) {
    if (blas_->Multiply(ProductOf(rows, x, Joined(run, column), out))) {
      AddBiases(stream, rows, run, out, column);
    } else {
      ours(run, column);
    }
  });
}

}  // namespace sluice::cuda
