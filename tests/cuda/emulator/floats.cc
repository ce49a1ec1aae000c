#include "tests/cuda/emulator/floats.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <limits>

#include "tests/cuda/emulator/builtins.h"

namespace sluice::emulator {
namespace {

uint16_t HalfBits(float value) { return __half_raw(__float2half_rn(value)).x; }
uint16_t BFloat16Bits(float value) { return __nv_bfloat16_raw(__float2bfloat16_rn(value)).x; }

}  // namespace

const float* HalfValues() {
  static float values[1 << 16];
  [[maybe_unused]] static const bool filled = [] {
    for (int bits = 0; bits < 1 << 16; ++bits) {
      values[bits] = __half2float(__half_raw{static_cast<uint16_t>(bits)});
    }
    return true;
  }();
  return values;
}

size_t BytesOf(cudaDataType type) {
  if (type == CUDA_R_8F_E4M3) return 1;
  return type == CUDA_R_32F ? 4 : 2;
}

float Load(cudaDataType type, const void* array, size_t index) {
  if (type == CUDA_R_32F) return static_cast<const float*>(array)[index];
  if (type == CUDA_R_8F_E4M3) return float{static_cast<const __nv_fp8_e4m3*>(array)[index]};
  const uint16_t bits = static_cast<const uint16_t*>(array)[index];
  return type == CUDA_R_16F ? HalfValues()[bits] : BFloat16Value(bits);
}

void Store(cudaDataType type, void* array, size_t index, float value) {
  if (type == CUDA_R_32F) {
    static_cast<float*>(array)[index] = value;
  } else {
    static_cast<uint16_t*>(array)[index] =
        type == CUDA_R_16F ? HalfBits(value) : BFloat16Bits(value);
  }
}

}  // namespace sluice::emulator

namespace sluice::cuda {

uint32_t PackPair(Half /*type*/, float low, float high) {
  return emulator::HalfBits(low) | uint32_t{emulator::HalfBits(high)} << 16;
}

uint32_t PackPair(BFloat16 /*type*/, float low, float high) {
  return emulator::BFloat16Bits(low) | uint32_t{emulator::BFloat16Bits(high)} << 16;
}

uint16_t PackPair(Float8 /*type*/, float low, float high) {
  return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, __NV_E4M3);
}

float ToFloat(Half value) { return emulator::HalfValues()[value.bits]; }

uint32_t WidenFloat8Pair(uint16_t pair) {
  const __half2_raw halves = __nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3);
  return halves.x | uint32_t{halves.y} << 16;
}

float Exp2(float x) {
  const float power = std::exp2(x);
  return power < std::numeric_limits<float>::min() ? 0 : power;
}

}  // namespace sluice::cuda
