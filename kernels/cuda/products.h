#pragma once

#include <memory>
#include <span>

#include "kernels/cuda/quantized_products.h"

namespace sluice::cuda {

// Linear and GatedLinear: chooses between cuBLASLt and our own kernels.
class Products {
 public:
  // Without `blas` every product is ours, and batch-invariant.
  Products(Allocator& allocator, DType dtype, std::unique_ptr<Blas> blas)
      : allocator_(allocator),
        dtype_(dtype),
        blas_(std::move(blas)),
        quantized_(allocator, dtype, blas_.get()) {}

  // True if products with this weight take another Reserve.
  bool Expect(const Weight& weight) { return quantized_.Expect(weight); }
  absl::Status Reserve(const WorkLimits& limits);

  // As in QuantizedProducts.
  void Produce(int rows, const Matrix& out, absl::FunctionRef<void(const Fp8Rows&)> launch) {
    quantized_.Produce(rows, out, launch);
  }

  void Linear(int rows, const Matrix& x, std::span<const Projection> projections,
              const Matrix& out);
  void GatedLinear(int rows, const Matrix& x, const Projection& gate, const Projection& up,
                   const Matrix& out);

 private:
  bool UsesBlas(int rows) const;
  // Puts the projections side by side from `first_column` on.
  void Apply(int rows, const Matrix& x, std::span<const Projection> projections, const Matrix& out,
             int first_column);
  void ApplyFloats(int rows, const Matrix& x, std::span<const Projection> projections,
                   const Matrix& out, int first_column);

  Allocator& allocator_;
  const DType dtype_;
  const std::unique_ptr<Blas> blas_;
  QuantizedProducts quantized_;
  Buffer gate_and_up_;  // For a gated product that is not fused.
};

}  // namespace sluice::cuda
