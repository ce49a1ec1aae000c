#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace sluice {

enum class DType { kFloat32, kFloat16, kBFloat16 };

constexpr size_t SizeOf(DType dtype) { return dtype == DType::kFloat32 ? 4 : 2; }

// "float32", "float16" or "bfloat16".
std::string_view NameOf(DType dtype);
// Also takes PyTorch's "half" and "float".
std::optional<DType> DTypeNamed(std::string_view name);

// Exact.
void DecodeFloats(DType dtype, const void* encoded, size_t count, float* values);

// Rounds to nearest, ties to even.
void EncodeFloats(DType dtype, const float* values, size_t count, void* encoded);

}  // namespace sluice
