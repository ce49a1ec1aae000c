#include "router/openai/json_writer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "engine/text/utf8.h"

namespace sluice {
namespace {

constexpr size_t kTypicalEventBytes = 400;

// Python's splitlines, which some SSE clients use, also breaks a line at these three.
constexpr std::pair<std::string_view, std::string_view> kLineBreaks[] = {
    {"\u0085", "\\u0085"}, {"\u2028", "\\u2028"}, {"\u2029", "\\u2029"}};

bool IsPlain(unsigned char c) { return c >= ' ' && c < 0x80 && c != '"' && c != '\\'; }

void AppendAscii(char c, std::string& json) {
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  if (c == '"' || c == '\\') {
    json += {'\\', c};
  } else if (c == '\n') {
    json += "\\n";
  } else if (c < ' ') {
    json += {'\\', 'u', '0', '0', kHexDigits[c >> 4], kHexDigits[c & 0xF]};
  } else {
    json += c;
  }
}

void AppendWide(std::string_view character, std::string& json) {
  for (const auto& [raw, escaped] : kLineBreaks) {
    if (character == raw) character = escaped;
  }
  json += character;
}

}  // namespace

std::string EscapeLineBreaks(std::string_view json) {
  std::string escaped;
  escaped.reserve(json.size());
  while (!json.empty()) {
    const size_t length = FirstChar(json).length;
    AppendWide(json.substr(0, length), escaped);
    json.remove_prefix(length);
  }
  return escaped;
}

JsonWriter::JsonWriter() { json_.reserve(kTypicalEventBytes); }

JsonWriter& JsonWriter::Key(std::string_view key) {
  String(key);
  json_ += ':';
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::String(std::string_view text) {
  if (std::ranges::all_of(text, IsPlain)) {
    Open('"').json_ += text;
    return Close('"');
  }
  if (!IsValidUtf8(text)) return String(RepairUtf8(text));
  Open('"');
  while (!text.empty()) {
    const size_t length = (text.front() & 0x80) == 0 ? 1 : FirstChar(text).length;
    if (length == 1) {
      AppendAscii(text.front(), json_);
    } else {
      AppendWide(text.substr(0, length), json_);
    }
    text.remove_prefix(length);
  }
  return Close('"');
}

JsonWriter& JsonWriter::Int(int64_t value) {
  std::array<char, 24> digits;
  return Value({digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr});
}

JsonWriter& JsonWriter::Float(float value) {
  if (!std::isfinite(value)) return Null();
  std::array<char, 32> digits;
  const std::string_view number(digits.data(),
                                std::to_chars(digits.begin(), digits.end(), double{value}).ptr);
  Value(number);
  if (number.find_first_of(".e") == number.npos) json_ += ".0";  // Or Python would read an int.
  return *this;
}

JsonWriter& JsonWriter::Open(char bracket) {
  if (std::exchange(after_value_, false)) json_ += ',';
  json_ += bracket;
  return *this;
}

JsonWriter& JsonWriter::Close(char bracket) {
  json_ += bracket;
  after_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::Value(std::string_view json) {
  if (std::exchange(after_value_, true)) json_ += ',';
  json_ += json;
  return *this;
}

}  // namespace sluice
