// What FP8 and LLM.int8() do to activations. Quantization states the rules.
#pragma once

#include "kernels/cuda/device/float16.h"
#include "kernels/cuda/device/matrix.h"
#include "kernels/cuda/stream.h"

namespace sluice::cuda {

// Where activations go as FP8.
struct Fp8Rows {
  Float8* codes = nullptr;  // Rows of ByteRowStride(cols).
  float* scales = nullptr;
  float limit = 0;
};

struct QuantizeFp8Args {
  Matrix x;
  Fp8Rows rounded;
};
void LaunchQuantizeFp8(Stream& stream, int rows, const QuantizeFp8Args& args);

// Multiplies `count` columns by the scales of their row and column. They hold bfloat16 before, if
// `out` is of 16 bits, since sums without their scales overflow float16.
struct ScaleArgs {
  const float* row_scales;
  const float* column_scales;
  int first_column;
  int count;
  Matrix out;
};
void LaunchScale(Stream& stream, int rows, const ScaleArgs& args);

// `out`, which is like x, gets the values that x's int8 codes and outliers stand for.
struct RoundToInt8Args {
  Matrix x;
  float outlier_threshold;
  Matrix out;
};
void LaunchRoundToInt8(Stream& stream, int rows, const RoundToInt8Args& args);

}  // namespace sluice::cuda
