// Matrix products whose order of summation depends on the number of inputs alone.
#pragma once

#include "kernels/cuda/device/matrix.h"
#include "kernels/cuda/stream.h"

namespace sluice::cuda {

// x * weight^T + bias, for some columns of the output.
struct GemmPart {
  const void* weight = nullptr;  // [outputs, x.cols], of x's type and stride.
  const float* bias = nullptr;
  int outputs = 0;
  int first_column = 0;
  const float* scales = nullptr;  // Those of a PackedMatrix, whose data is then `weight`.
};

inline constexpr int kMostGemmParts = 4;

struct GemmArgs {
  int rows = 0;
  Matrix x;
  Matrix out;  // Of x's type, or float32.
  GemmPart parts[kMostGemmParts];
  int part_count = 0;
  bool gated = false;  // out = SiLU(parts[0]) * parts[1], each rounded to x's type.
};

// The blocks that cover all outputs, if each takes `lines` weight rows.
constexpr int LineTiles(const GemmArgs& args, int lines) {
  if (args.gated) return CeilDiv(args.parts[0].outputs, lines / 2);
  int tiles = 0;
  for (int i = 0; i < args.part_count; ++i) tiles += CeilDiv(args.parts[i].outputs, lines);
  return tiles;
}

// For 16-bit types, on tensor cores. Each output is one chain of 16-term steps.
void LaunchGemm(Stream& stream, const GemmArgs& args);

// For float32, and not gated.
void LaunchFloatGemm(Stream& stream, const GemmArgs& args);

}  // namespace sluice::cuda
