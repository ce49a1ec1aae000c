// Kernels that treat each row alone. Backend states what the first five compute.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/batch_view.h"
#include "kernels/cuda/device/matrix.h"
#include "kernels/cuda/device/quantize.h"
#include "kernels/cuda/stream.h"

namespace sluice::cuda {

struct EmbedArgs {
  TokenLookup tokens;
  Matrix table;
  Matrix out;
};
void LaunchEmbed(Stream& stream, int rows, const EmbedArgs& args);

struct AddNormArgs {
  Matrix delta;  // Its data may be null.
  Matrix residual;
  const float* gain;
  float epsilon;
  Matrix out;
  const float* bias = nullptr;
  bool centered = false;
  Fp8Rows rounded = {};  // If it has codes, `out` goes there too.
};
void LaunchAddNorm(Stream& stream, int rows, const AddNormArgs& args);

struct GatherArgs {
  Matrix x;
  const int* indices;  // Null takes consecutive rows from `first`.
  int first;
  Matrix out;
};
void LaunchGather(Stream& stream, int rows, const GatherArgs& args);

struct AddArgs {
  Matrix x;
  Matrix sum;
};
void LaunchAdd(Stream& stream, int rows, const AddArgs& args);

struct GeluArgs {
  bool tanh_form;
  Matrix x;
};
void LaunchGelu(Stream& stream, int rows, const GeluArgs& args);

// Adds `bias` to `count` columns.
struct AddBiasArgs {
  const float* bias;
  int first_column;
  int count;
  Matrix out;
};
void LaunchAddBias(Stream& stream, int rows, const AddBiasArgs& args);

// out = SiLU(gate) * up, where a row of `both` holds gate and, from column out.stride(), up.
struct GateArgs {
  Matrix both;
  Matrix out;
  Fp8Rows rounded = {};  // As for AddNorm.
};
void LaunchGate(Stream& stream, int rows, const GateArgs& args);

}  // namespace sluice::cuda
