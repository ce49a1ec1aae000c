#pragma once

#include <map>
#include <span>

#include "absl/functional/function_ref.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/device/quantize.h"

namespace sluice::cuda {

// Products with quantized weights. Few rows decode them in registers. Many rows make it worth
// expanding a slab of the matrix at a time for cuBLASLt, or use its FP8 kernels.
class QuantizedProducts {
 public:
  // `blas` may be null, and must otherwise outlive this.
  QuantizedProducts(Allocator& allocator, DType dtype, Blas* blas)
      : allocator_(allocator), dtype_(dtype), blas_(blas) {}

  // Notes what products with this weight need. True if that is more than before, and takes another
  // Reserve.
  bool Expect(const Weight& weight);
  bool expected() const { return needs_.expanded_bytes > 0; }
  absl::Status Reserve(const WorkLimits& limits);

  // Calls `launch`, which queues one kernel that writes `out`. Where a product is likely to want
  // those rows as FP8 it is told where to put them too, which saves that product a kernel.
  void Produce(int rows, const Matrix& out, absl::FunctionRef<void(const Fp8Rows&)> launch);

  // Whether this weight's products decode it in registers, and leave x as it is.
  bool TakesPlainly(int rows, const Quantization& quantization) const;

  // Puts projections of one Quantization side by side from `first_column` on.
  void Apply(int rows, const Matrix& x, std::span<const Projection> projections, const Matrix& out,
             int first_column);

 private:
  struct Needs {
    size_t expanded_bytes = 0;  // Of the largest weight.
    int widest = 0;
    int widest_rounded = 0;  // Of the inputs that become FP8 or int8.

    bool operator==(const Needs&) const = default;
  };

  // What `rounded_x_` holds as FP8, for as long as nothing else is queued.
  struct Rounded {
    const void* x = nullptr;
    int rows = 0;
    float limit = 0;
    uint64_t progress = 0;

    bool operator==(const Rounded&) const = default;
  };

  bool TakesFp8(const Quantization& quantization) const;
  bool DecodesInRegisters(int rows) const;
  Fp8Rows Fp8RowsFor(float limit) const;
  void ApplyFp8(int rows, const Matrix& x, std::span<const Projection> projections,
                const Matrix& out, int first_column);
  bool MultiplyFp8(int rows, int cols, const GemmPart& part, const Matrix& out);
  void ApplyWeightOnly(int rows, const Matrix& x, std::span<const Projection> projections,
                       const Matrix& out, int first_column);
  bool MultiplyExpanded(int rows, const Matrix& x, const Projection& projection, const Matrix& out,
                        int first_column);

  Allocator& allocator_;
  const DType dtype_;
  Blas* const blas_;
  Needs needs_;
  std::map<int, float> fp8_limits_;  // By the width of x, for the weights that round it.
  Rounded rounded_;
  Buffer slab_;
  size_t slab_bytes_ = 0;
  int most_rows_ = 0;
  Buffer rounded_x_, row_scales_;
};

}  // namespace sluice::cuda
