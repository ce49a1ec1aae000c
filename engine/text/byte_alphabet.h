// GPT-2's way of writing bytes in a vocabulary: each is one printable character, "Ġ" for a space.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sluice {

std::string SpellBytes(std::string_view bytes);

// Appends the bytes that `spelling`, valid UTF-8, stands for. A spelling with any character from
// outside the alphabet, as an added token may have, stands for its own bytes.
void AppendSpelledBytes(std::string_view spelling, std::string& bytes);

// Empty for a character outside the alphabet.
std::optional<uint8_t> SpelledByte(char32_t code);

}  // namespace sluice
