#include "engine/text/byte_alphabet.h"

#include <array>
#include <cstdint>

#include "engine/text/utf8.h"

namespace sluice {
namespace {

constexpr int kNoByte = -1;

struct Alphabet {
  std::array<char32_t, 256> code_of_byte{};
  std::array<int, 512> byte_of_code{};
};

// Bytes that are visible in Latin-1 stand for themselves; the others take U+0100 onwards.
constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  alphabet.byte_of_code.fill(kNoByte);
  char32_t spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const char32_t code = visible ? byte : spare++;
    alphabet.code_of_byte[byte] = code;
    alphabet.byte_of_code[code] = byte;
  }
  return alphabet;
}();

}  // namespace

std::string SpellBytes(std::string_view bytes) {
  std::string spelling;
  for (const uint8_t byte : bytes) AppendUtf8(kAlphabet.code_of_byte[byte], spelling);
  return spelling;
}

std::optional<uint8_t> SpelledByte(char32_t code) {
  if (code >= kAlphabet.byte_of_code.size() || kAlphabet.byte_of_code[code] == kNoByte) {
    return std::nullopt;
  }
  return kAlphabet.byte_of_code[code];
}

void AppendSpelledBytes(std::string_view spelling, std::string& bytes) {
  const size_t start = bytes.size();
  for (std::string_view rest = spelling; !rest.empty();) {
    const auto [code, length] = FirstChar(rest);
    const std::optional<uint8_t> byte = SpelledByte(code);
    if (!byte) {
      bytes.resize(start);
      bytes += spelling;
      return;
    }
    bytes += static_cast<char>(*byte);
    rest.remove_prefix(length);
  }
}

}  // namespace sluice
