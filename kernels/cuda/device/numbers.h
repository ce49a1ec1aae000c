// Reading and writing the float types from device code.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/device/launch.h"
#include "kernels/cuda/device/matrix.h"

namespace sluice::cuda {

// On the host: calls `visit` with a value of the C++ type for `dtype`.
template <typename Visit>
void VisitNarrowType(DType dtype, const Visit& visit) {
  dtype == DType::kFloat16 ? visit(Half{}) : visit(BFloat16{});
}
template <typename Visit>
void VisitType(DType dtype, const Visit& visit) {
  dtype == DType::kFloat32 ? visit(float{}) : VisitNarrowType(dtype, visit);
}

__device__ __forceinline__ float ToFloat(float value) { return value; }
__device__ __forceinline__ float ToFloat(BFloat16 value) {
  return __uint_as_float(uint32_t{value.bits} << 16);
}

__device__ __forceinline__ float ToFloat(Float8 value) {
  return ToFloat(Half{static_cast<uint16_t>(WidenFloat8Pair(value.bits))});
}

template <typename T>
__device__ __forceinline__ T FromFloat(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return T{static_cast<decltype(T::bits)>(PackPair(T{}, value, 0))};
  }
}

template <typename T>
__device__ __forceinline__ float2 UnpackPair(uint32_t pair) {
  return {ToFloat(T{static_cast<uint16_t>(pair)}), ToFloat(T{static_cast<uint16_t>(pair >> 16)})};
}

template <typename T>
__device__ __forceinline__ T* RowOf(const Matrix& matrix, int row) {
  return static_cast<T*>(matrix.data) + static_cast<size_t>(row) * matrix.stride();
}

// Four aligned values in one access.
template <typename T>
__device__ __forceinline__ float4 LoadFour(const T* values) {
  if constexpr (std::is_same_v<T, float>) {
    return *reinterpret_cast<const float4*>(values);
  } else {
    const uint2 pairs = *reinterpret_cast<const uint2*>(values);
    const float2 low = UnpackPair<T>(pairs.x);
    const float2 high = UnpackPair<T>(pairs.y);
    return {low.x, low.y, high.x, high.y};
  }
}
template <typename T>
__device__ __forceinline__ void StoreFour(float4 four, T* values) {
  if constexpr (std::is_same_v<T, float>) {
    *reinterpret_cast<float4*>(values) = four;
  } else if constexpr (std::is_same_v<T, Float8>) {
    *reinterpret_cast<uint32_t*>(values) =
        PackPair(T{}, four.x, four.y) | uint32_t{PackPair(T{}, four.z, four.w)} << 16;
  } else {
    *reinterpret_cast<uint2*>(values) =
        uint2{PackPair(T{}, four.x, four.y), PackPair(T{}, four.z, four.w)};
  }
}

// For an activation type that is known only at run time.
__device__ __forceinline__ float LoadAs(DType dtype, const void* values, size_t index) {
  if (dtype == DType::kFloat32) return static_cast<const float*>(values)[index];
  const uint16_t bits = static_cast<const uint16_t*>(values)[index];
  return dtype == DType::kFloat16 ? ToFloat(Half{bits}) : ToFloat(BFloat16{bits});
}
__device__ __forceinline__ void StoreAs(DType dtype, float value, void* values, size_t index) {
  if (dtype == DType::kFloat32) {
    static_cast<float*>(values)[index] = value;
  } else {
    static_cast<uint16_t*>(values)[index] =
        dtype == DType::kFloat16 ? FromFloat<Half>(value).bits : FromFloat<BFloat16>(value).bits;
  }
}

// The quotient is within 2 units in the last place, and 0 where the divisor passes 2^126.
__device__ __forceinline__ float Silu(float x) { return __fdividef(x, 1 + expf(-x)); }

// From the sums of a gated product, which are first rounded to T as if they had been stored.
template <typename T>
__device__ __forceinline__ float Gated(float gate, float up) {
  const float2 rounded = UnpackPair<T>(PackPair(T{}, gate, up));
  return Silu(rounded.x) * rounded.y;
}

}  // namespace sluice::cuda
