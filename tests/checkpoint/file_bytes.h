// Pieces of model files, laid out as the formats' specifications say.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sluice::test {

template <typename T>
std::string LittleEndian(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}
inline std::string U16(uint16_t value) { return LittleEndian(value); }
inline std::string U32(uint32_t value) { return LittleEndian(value); }
inline std::string U64(uint64_t value) { return LittleEndian(value); }

// A string in GGUF, and the header of a safetensors file.
inline std::string Counted(const std::string& text) { return U64(text.size()) + text; }

namespace gguf {

enum Type : uint32_t { kUint8 = 0, kInt32 = 5, kFloat32 = 6, kBool = 7, kString = 8, kArray = 9 };

inline std::string Start(uint64_t tensors, uint64_t keys) {
  return "GGUF" + U32(3) + U64(tensors) + U64(keys);
}

// What comes before an array's items.
inline std::string ArrayOf(Type type, uint64_t count) { return U32(type) + U64(count); }

inline std::string Entry(const std::string& key, Type type, const std::string& value) {
  return Counted(key) + U32(type) + value;
}

// `sizes` are innermost first.
inline std::string Tensor(const std::string& name, const std::vector<uint64_t>& sizes,
                          uint32_t type, uint64_t offset) {
  std::string bytes = Counted(name) + U32(sizes.size());
  for (const uint64_t size : sizes) bytes += U64(size);
  return bytes + U32(type) + U64(offset);
}

}  // namespace gguf
}  // namespace sluice::test
