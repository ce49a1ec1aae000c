#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "engine/text/byte_scan.h"

namespace sluice {

// The first 64 bytes of a text, with bit i of each set for byte i.
struct AsciiBlock {
  explicit AsciiBlock(std::string_view text) {
    char padded[64];
    const char* data = text.data();
    if (text.size() < sizeof(padded)) {
      std::memset(padded, 0x80, sizeof(padded));
      data = static_cast<char*>(std::memcpy(padded, data, text.size()));
    }
#pragma GCC unroll 4
    for (int at = 0; at < 64; at += sizeof(Lanes)) {
      Lanes bytes;
      std::memcpy(&bytes, data + at, sizeof(bytes));
      const Lanes lower = bytes | 0x20;
      letters |= TopBits((lower >= 'a') & (lower <= 'z')) << at;
      digits |= TopBits((bytes >= '0') & (bytes <= '9')) << at;
      spaces |= TopBits(((bytes >= '\t') & (bytes <= '\r')) | (bytes == ' ')) << at;
      blanks |= TopBits(bytes == ' ') << at;
      line_breaks |= TopBits((bytes == '\r') | (bytes == '\n')) << at;
      apostrophes |= TopBits(bytes == '\'') << at;
      unknown |= TopBits(bytes) << at;
    }
  }

  uint64_t letters = 0;
  uint64_t digits = 0;
  uint64_t spaces = 0;  // Blanks and line breaks among them.
  uint64_t blanks = 0;
  uint64_t line_breaks = 0;
  uint64_t apostrophes = 0;
  uint64_t unknown = 0;  // Not ASCII, or past the end.

 private:
  using Lanes [[gnu::vector_size(16)]] = signed char;

  static uint64_t TopBits(Lanes lanes) {
#ifdef __SSE2__
    using Chars [[gnu::vector_size(16)]] = char;
    return __builtin_ia32_pmovmskb128(reinterpret_cast<Chars>(lanes));
#else
    const auto gather = [&](int at) {
      return GatherMarks(LoadEight(reinterpret_cast<const char*>(&lanes) + at) & kTopBits) << at;
    };
    return gather(0) | gather(8);
#endif
  }
};

}  // namespace sluice
