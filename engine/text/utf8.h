// UTF-8 as Unicode defines it: no overlong forms, no surrogates, nothing past U+10FFFF.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace sluice {

bool IsValidUtf8(std::string_view bytes);

// The error gives the offset and the value of the first bad byte.
absl::Status ValidateUtf8(std::string_view bytes);

// Puts one U+FFFD in place of each broken sequence, dividing them as Rust and Python do.
std::string RepairUtf8(std::string_view bytes);

// How many bytes at the end (0 to 3) begin a character that further bytes could complete.
size_t UnfinishedUtf8Suffix(std::string_view bytes);

constexpr bool IsUtf8Continuation(char byte) { return (byte & 0xC0) == 0x80; }

// Of valid UTF-8.
int CountUtf8Chars(std::string_view text);

struct Utf8Char {
  char32_t code = 0;
  size_t length = 0;  // In bytes.
};

// Both take valid UTF-8 that is not empty.
Utf8Char FirstChar(std::string_view text);
Utf8Char LastChar(std::string_view text);

void AppendUtf8(char32_t code, std::string& text);

}  // namespace sluice
