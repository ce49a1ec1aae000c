#include "router/chat/jinja/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstring>

namespace sluice::jinja {
namespace {

constexpr char32_t kReplacementCharacter = 0xFFFD;
constexpr size_t kLongestCharacter = 4;

utf8proc_category_t Category(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

}  // namespace

Character CharacterAt(std::string_view text, size_t begin) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data()) + begin;
  if (*bytes < 0x80) return {*bytes, begin, begin + 1};
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size =
      utf8proc_iterate(bytes, static_cast<utf8proc_ssize_t>(text.size() - begin), &code);
  if (size <= 0) return {kReplacementCharacter, begin, begin + 1};
  return {static_cast<char32_t>(code), begin, begin + static_cast<size_t>(size)};
}

Character CharacterBefore(std::string_view text, size_t end) {
  for (size_t size = 1; size <= kLongestCharacter && size <= end; ++size) {
    if ((text[end - size] & 0xC0) == 0x80) continue;
    const Character c = CharacterAt(text, end - size);
    if (c.end == end) return c;
  }
  return {kReplacementCharacter, end - 1, end};
}

size_t CountCharacters(std::string_view text) {
  size_t count = 0;
  for ([[maybe_unused]] const Character c : Characters(text)) ++count;
  return count;
}

size_t OffsetOfCharacter(std::string_view text, size_t index) {
  for (const Character c : Characters(text)) {
    if (index-- == 0) return c.begin;
  }
  return text.size();
}

std::string EncodeUtf8(char32_t code) {
  std::array<utf8proc_uint8_t, kLongestCharacter> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

size_t SkipSpace(std::string_view text, size_t begin) {
  for (const Character c : Characters(text.substr(begin))) {
    if (!IsSpace(c.code)) return begin + c.begin;
  }
  return text.size();
}

size_t SkipSpaceBack(std::string_view text, size_t end) {
  while (end > 0) {
    const Character c = CharacterBefore(text, end);
    if (!IsSpace(c.code)) break;
    end = c.begin;
  }
  return end;
}

size_t Find(std::string_view text, std::string_view needle, size_t from) {
  if (from > text.size()) return std::string_view::npos;
  if (needle.empty()) return from;
  const void* match = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  if (match == nullptr) return std::string_view::npos;
  return static_cast<size_t>(static_cast<const char*>(match) - text.data());
}

bool IsSpace(char32_t code) {
  if (code == ' ' || code == '\t' || code == 0x1F || IsLineBreak(code)) return true;
  return code >= 0x80 && Category(code) == UTF8PROC_CATEGORY_ZS;
}

bool IsLineBreak(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool IsLetter(char32_t code) {
  const utf8proc_category_t category = Category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

bool IsDigit(char32_t code) { return Category(code) == UTF8PROC_CATEGORY_ND; }
bool IsLower(char32_t code) { return Category(code) == UTF8PROC_CATEGORY_LL; }
bool IsUpper(char32_t code) { return Category(code) == UTF8PROC_CATEGORY_LU; }

bool IsPrintable(char32_t code) {
  const utf8proc_category_t category = Category(code);
  return code == ' ' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO);
}

std::string UpperCase(char32_t code) {
  if (code == U'ß') return "SS";
  return EncodeUtf8(static_cast<char32_t>(utf8proc_toupper(static_cast<utf8proc_int32_t>(code))));
}

std::string LowerCase(char32_t code) {
  return EncodeUtf8(static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(code))));
}

}  // namespace sluice::jinja
