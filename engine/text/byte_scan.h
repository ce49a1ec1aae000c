// Inline helpers for the loops that read every byte of a text. Those that test eight bytes at once
// mark a byte by setting its top bit.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "engine/text/utf8.h"

namespace sluice {

static_assert(std::endian::native == std::endian::little);

// `text` points at a whole, valid character.
inline Utf8Char DecodeChar(const char* text) {
  const char32_t lead = static_cast<uint8_t>(text[0]);
  const auto bits = [&](size_t at) -> char32_t { return text[at] & 0x3F; };
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xE0) return {(lead & 0x1F) << 6 | bits(1), 2};
  if (lead < 0xF0) return {(lead & 0x0F) << 12 | bits(1) << 6 | bits(2), 3};
  return {(lead & 0x07) << 18 | bits(1) << 12 | bits(2) << 6 | bits(3), 4};
}

constexpr uint64_t EachByte(uint8_t value) { return value * uint64_t{0x0101010101010101}; }

inline constexpr uint64_t kTopBits = EachByte(0x80);

inline uint64_t LoadEight(const char* text) {
  uint64_t bytes = 0;
  std::memcpy(&bytes, text, sizeof(bytes));
  return bytes;
}

// Both bounds are ASCII, and included.
constexpr uint64_t BytesWithin(uint64_t bytes, char lowest, char highest) {
  const uint64_t low_bits = bytes & ~kTopBits;
  const uint64_t from_lowest = low_bits + EachByte(0x80 - lowest);
  const uint64_t above_highest = low_bits + EachByte(0x7F - highest);
  return from_lowest & ~above_highest & ~bytes & kTopBits;
}

// Bit i of the result is byte i's mark.
constexpr uint64_t GatherMarks(uint64_t marks) { return marks * 0x0002040810204081 >> 56; }

}  // namespace sluice
