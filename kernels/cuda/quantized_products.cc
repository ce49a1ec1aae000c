#include "kernels/cuda/quantized_products.h"

#include <algorithm>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "kernels/cuda/parts.h"

namespace sluice::cuda {
namespace {

// Expanding moves about six times the packed bytes, which two tiles of the packed kernel do not.
constexpr int kMostPackedRows = 64;
// A slab has a multiple of this many outputs, and takes at most this share of the GPU's memory.
constexpr int kSlabOutputs = 128;
constexpr int kSlabsInMemory = 256;

constexpr int kFirstFp8Capability = 89;
constexpr int kVectorScalesCapability = 90;

}  // namespace

bool QuantizedProducts::TakesFp8(const Quantization& quantization) const {
  return quantization.encoding == Encoding::kFp8 && quantization.fp8_activations &&
         blas_ != nullptr && dtype_ != DType::kFloat32 &&
         allocator_.stream().capability() >= kFirstFp8Capability;
}

bool QuantizedProducts::DecodesInRegisters(int rows) const {
  return dtype_ != DType::kFloat32 && (blas_ == nullptr || rows <= kMostPackedRows);
}

bool QuantizedProducts::TakesPlainly(int rows, const Quantization& quantization) const {
  return quantization.encoding != Encoding::kInt8 && DecodesInRegisters(rows) &&
         (rows <= kMostStreamingRows || !TakesFp8(quantization));
}

Fp8Rows QuantizedProducts::Fp8RowsFor(float limit) const {
  return {As<Float8>(rounded_x_), As<float>(row_scales_), limit};
}

void QuantizedProducts::Produce(int rows, const Matrix& out,
                                absl::FunctionRef<void(const Fp8Rows&)> launch) {
  const auto limit = fp8_limits_.find(out.cols);
  if (limit == fp8_limits_.end() || rows <= kMostStreamingRows || rows > most_rows_) {
    return launch({});
  }
  launch(Fp8RowsFor(limit->second));
  rounded_ = {out.data, rows, limit->second, allocator_.stream().progress()};
}

bool QuantizedProducts::Expect(const Weight& weight) {
  const Quantization& quantization = weight.quantization;
  if (quantization.encoding == Encoding::kFloat) return false;
  const Needs before = needs_;
  const size_t row_bytes = Matrix{nullptr, dtype_, weight.cols}.row_bytes();
  needs_.expanded_bytes =
      std::max(needs_.expanded_bytes, RoundUp(weight.rows, kSlabOutputs) * row_bytes);
  needs_.widest = std::max(needs_.widest, weight.cols);
  if (quantization.encoding == Encoding::kInt8 || TakesFp8(quantization)) {
    needs_.widest_rounded = std::max(needs_.widest_rounded, weight.cols);
  }
  if (TakesFp8(quantization)) fp8_limits_[weight.cols] = quantization.activation_limit;
  return needs_ != before;
}

absl::Status QuantizedProducts::Reserve(const WorkLimits& limits) {
  for (Buffer* buffer : {&slab_, &rounded_x_, &row_scales_}) buffer->reset();
  most_rows_ = 0;
  rounded_ = {};
  if (!expected()) return absl::OkStatus();
  if (blas_ != nullptr || dtype_ == DType::kFloat32) {
    const size_t least = kSlabOutputs * Matrix{nullptr, dtype_, needs_.widest}.row_bytes();
    slab_bytes_ = std::max(
        least, std::min<size_t>(needs_.expanded_bytes, allocator_.Usage().total / kSlabsInMemory));
    ASSIGN_OR_RETURN(slab_, allocator_.Device(slab_bytes_, "expanding quantized weights"));
  }
  const size_t row_bytes = SizeOf(dtype_) * ByteRowStride(needs_.widest_rounded);
  ASSIGN_OR_RETURN(rounded_x_, allocator_.Device(limits.rows * row_bytes, "activations"));
  ASSIGN_OR_RETURN(row_scales_, allocator_.Device(limits.rows * sizeof(float), "activations"));
  most_rows_ = limits.rows;
  return absl::OkStatus();
}

void QuantizedProducts::Apply(int rows, const Matrix& x, std::span<const Projection> projections,
                              const Matrix& out, int first_column) {
  SLUICE_CHECK(rounded_x_ != nullptr);
  const Quantization& quantization = projections.front().weight->quantization;
  if (quantization.encoding == Encoding::kInt8) {
    const Matrix rounded = {rounded_x_.get(), x.dtype, x.cols};
    LaunchRoundToInt8(allocator_.stream(), rows, {x, quantization.outlier_threshold, rounded});
    ApplyWeightOnly(rows, rounded, projections, out, first_column);
  } else if (rows > kMostStreamingRows && TakesFp8(quantization)) {
    Stream& stream = allocator_.stream();
    const float limit = quantization.activation_limit;
    if (rounded_ != Rounded{x.data, rows, limit, stream.progress()}) {
      LaunchQuantizeFp8(stream, rows, {x, Fp8RowsFor(limit)});
    }
    ApplyFp8(rows, x, projections, out, first_column);
  } else {
    ApplyWeightOnly(rows, x, projections, out, first_column);
  }
}

void QuantizedProducts::ApplyFp8(int rows, const Matrix& x, std::span<const Projection> projections,
                                 const Matrix& out, int first_column) {
  ForEachRun(projections, first_column, Adjoin, [&](std::span<const Projection> run, int column) {
    if (MultiplyFp8(rows, x.cols, Joined(run, column), out)) {
      AddBiases(allocator_.stream(), rows, run, out, column);
    } else {
      ApplyWeightOnly(rows, x, run, out, column);
    }
  });
}

bool QuantizedProducts::MultiplyFp8(int rows, int cols, const GemmPart& part, const Matrix& out) {
  Stream& stream = allocator_.stream();
  BlasProduct product = {rows, rounded_x_.get(),      DType::kFloat8, ByteRowStride(cols), part,
                         out,  As<float>(row_scales_)};
  if (stream.capability() == kVectorScalesCapability && blas_->Multiply(product)) return true;
  product.row_scales = nullptr;
  if (out.dtype != DType::kFloat32) product.out.dtype = DType::kBFloat16;
  if (!blas_->Multiply(product)) return false;
  LaunchScale(stream, rows,
              {As<float>(row_scales_), part.scales, part.first_column, part.outputs, out});
  return true;
}

void QuantizedProducts::ApplyWeightOnly(int rows, const Matrix& x,
                                        std::span<const Projection> projections, const Matrix& out,
                                        int first_column) {
  const Encoding encoding = projections.front().weight->quantization.encoding;
  const auto multiply_packed = [&](std::span<const Projection> run, int column) {
    ForEachGemm({rows, x, out}, run, column, [&](const GemmArgs& args) {
      LaunchPackedGemm(allocator_.stream(), encoding, args);
    });
  };
  if (DecodesInRegisters(rows)) return multiply_packed(projections, first_column);
  for (const Projection& projection : projections) {
    if (!MultiplyExpanded(rows, x, projection, out, first_column)) {
      multiply_packed({&projection, 1}, first_column);
    }
    first_column += projection.weight->rows;
  }
}

// Never false for float32, which has no packed kernel.
bool QuantizedProducts::MultiplyExpanded(int rows, const Matrix& x, const Projection& projection,
                                         const Matrix& out, int first_column) {
  Stream& stream = allocator_.stream();
  const DeviceWeight& weight = OnDevice(*projection.weight);
  const Matrix slab = {slab_.get(), dtype_, x.cols};
  const int most = slab_bytes_ / slab.row_bytes() / kSlabOutputs * kSlabOutputs;
  for (int first = 0; first < weight.rows; first += most) {
    const GemmPart part = {.weight = slab.data,
                           .outputs = std::min(most, weight.rows - first),
                           .first_column = first_column + first};
    const BlasProduct product = ProductOf(rows, x, part, out);
    if (dtype_ != DType::kFloat32 && !Blas::Aligned(product)) return false;
    LaunchExpand(stream, {weight.packed, part.outputs, slab, first});
    if (blas_ != nullptr && blas_->Multiply(product)) continue;
    if (dtype_ == DType::kFloat32) {
      LaunchFloatGemm(stream, {rows, x, out, {part}, 1});
    } else if (!stream.rehearsing()) {
      return false;
    }
  }
  AddBiases(stream, rows, {&projection, 1}, out, first_column);
  return true;
}

}  // namespace sluice::cuda
