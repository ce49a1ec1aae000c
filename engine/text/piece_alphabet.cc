#include "engine/text/piece_alphabet.h"

#include <charconv>
#include <cstring>

#include "absl/strings/str_format.h"

namespace sluice {

// Without a branch for each byte: the two bytes after it are always written, and kept for a space.
std::string MarkSpaces(std::string_view text) {
  std::string marked(kSpaceMark.size() * text.size(), 0);
  char* out = marked.data();
  for (const char byte : text) {
    const int is_space = byte == ' ' ? 1 : 0;
    out[0] = static_cast<char>(byte + is_space * (kSpaceMark[0] - ' '));
    std::memcpy(out + 1, &kSpaceMark[1], 2);
    out += 1 + 2 * is_space;
  }
  marked.resize(out - marked.data());
  return marked;
}

void AppendUnmarked(std::string_view spelling, std::string& text) {
  while (!spelling.empty()) {
    const bool mark = spelling.starts_with(kSpaceMark);
    text += mark ? ' ' : spelling.front();
    spelling.remove_prefix(mark ? kSpaceMark.size() : 1);
  }
}

std::string SpellByteToken(uint8_t byte) { return absl::StrFormat("<0x%02X>", byte); }

std::optional<char> ByteOfToken(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) {
    return std::nullopt;
  }
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) {
    return std::nullopt;
  }
  return static_cast<char>(byte);
}

}  // namespace sluice
