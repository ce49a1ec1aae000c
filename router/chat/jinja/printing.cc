#include "router/chat/jinja/printing.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "router/chat/jinja/operators.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

using Kind = Value::Kind;

std::string FloatRepr(double number) {
  if (std::isnan(number)) return "nan";
  if (std::isinf(number)) return number < 0 ? "-inf" : "inf";
  const double magnitude = std::abs(number);
  const bool fixed = magnitude == 0 || (magnitude >= 1e-4 && magnitude < 1e16);
  std::array<char, 32> buffer{};
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string digits(
      buffer.data(),
      std::to_chars(buffer.data(), buffer.data() + buffer.size(), number, format).ptr);
  if (fixed && digits.find('.') == std::string::npos) digits += ".0";
  return digits;
}

std::string HexEscape(char letter, char32_t code, int digits) {
  std::string escape = {'\\', letter};
  while (digits-- > 0) escape += "0123456789abcdef"[(code >> (4 * digits)) & 0xF];
  return escape;
}

// The escapes that Python and JSON share. Like the next two, empty where none is needed.
std::string CommonEscape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

std::string PythonEscape(char32_t code) {
  if (IsPrintable(code)) return "";
  if (code <= 0xFF) return HexEscape('x', code, 2);
  return code <= 0xFFFF ? HexEscape('u', code, 4) : HexEscape('U', code, 8);
}

std::string JsonEscape(char32_t code, bool ensure_ascii) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= ' ' && (code <= '~' || !ensure_ascii)) return "";
  if (code <= 0xFFFF) return HexEscape('u', code, 4);
  code -= 0x10000;
  return HexEscape('u', 0xD800 + (code >> 10), 4) + HexEscape('u', 0xDC00 + (code & 0x3FF), 4);
}

template <typename Escape>
void AppendQuoted(const Text& text, char quote, Escape other_escape, Text& out) {
  out.Append({&quote, 1});
  size_t copied = 0;
  for (const Character c : Characters(text.bytes())) {
    std::string escape = CommonEscape(c.code, quote);
    if (escape.empty()) escape = other_escape(c.code);
    if (escape.empty()) continue;
    out.Append(text, copied, c.begin);
    out.Append(escape, text.OriginOf(c.begin, c.end));
    copied = c.end;
  }
  out.Append(text, copied, text.size());
  out.Append({&quote, 1});
}

void AppendRepr(const Value& value, Text& out) {
  if (value.is_string()) {
    const std::string_view bytes = value.bytes();
    const bool prefer_double = bytes.find('\'') != bytes.npos && bytes.find('"') == bytes.npos;
    AppendQuoted(value.text(), prefer_double ? '"' : '\'', PythonEscape, out);
  } else if (value.is_undefined()) {
    out.Append("Undefined");
  } else {
    AppendStr(value, out);
  }
}

void AppendItems(const Value& sequence, Text& out) {
  const bool tuple = sequence.kind() == Kind::kTuple;
  out.Append(tuple ? "(" : "[");
  std::string_view separator;
  for (const Value& item : sequence.items()) {
    out.Append(std::exchange(separator, ", "));
    AppendRepr(item, out);
  }
  if (tuple && sequence.items().size() == 1) out.Append(",");
  out.Append(tuple ? ")" : "]");
}

void AppendEntries(const Dict& dict, Text& out) {
  out.Append("{");
  std::string_view separator;
  for (const auto& [key, value] : dict.entries()) {
    out.Append(std::exchange(separator, ", "));
    AppendRepr(key, out);
    out.Append(": ");
    AppendRepr(value, out);
  }
  out.Append("}");
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  absl::Status Write(const Value& value, size_t depth) {
    if (value.has_items()) return WriteArray(value.items(), depth);
    if (value.is_dict()) return WriteObject(value.dict(), depth);
    if (!value.is_string()) return WriteScalar(value);
    const auto escape = [&](char32_t code) { return JsonEscape(code, style_.ensure_ascii); };
    AppendQuoted(value.text(), '"', escape, out_);
    return absl::OkStatus();
  }

 private:
  absl::Status WriteScalar(const Value& value) {
    if (value.is_none()) {
      out_.Append("null");
    } else if (value.kind() == Kind::kBool) {
      out_.Append(value.truthy() ? "true" : "false");
    } else if (!value.is_number()) {
      return value.Unsupported("cannot be written as JSON");
    } else if (std::isnan(value.number())) {
      out_.Append("NaN");
    } else if (std::isinf(value.number())) {
      out_.Append(value.number() < 0 ? "-Infinity" : "Infinity");
    } else {
      AppendStr(value, out_);
    }
    return absl::OkStatus();
  }

  absl::Status WriteArray(const Items& items, size_t depth) {
    out_.Append("[");
    for (const Value& item : items) {
      if (&item != &items.front()) out_.Append(style_.item_separator);
      BreakLine(depth + 1);
      RETURN_IF_ERROR(Write(item, depth + 1));
    }
    if (!items.empty()) BreakLine(depth);
    out_.Append("]");
    return absl::OkStatus();
  }

  absl::Status WriteObject(const Dict& dict, size_t depth) {
    std::vector<Dict::Entry> entries = dict.entries();
    if (style_.sort_keys) RETURN_IF_ERROR(SortByKey(entries, /*reverse=*/false));
    out_.Append("{");
    for (const Dict::Entry& entry : entries) {
      if (&entry != &entries.front()) out_.Append(style_.item_separator);
      BreakLine(depth + 1);
      RETURN_IF_ERROR(WriteKey(entry.first));
      out_.Append(style_.key_separator);
      RETURN_IF_ERROR(Write(entry.second, depth + 1));
    }
    if (!entries.empty()) BreakLine(depth);
    out_.Append("}");
    return absl::OkStatus();
  }

  absl::Status WriteKey(const Value& key) {
    if (key.is_string()) return Write(key, 0);
    out_.Append("\"");
    RETURN_IF_ERROR(WriteScalar(key));
    out_.Append("\"");
    return absl::OkStatus();
  }

  void BreakLine(size_t depth) {
    if (!style_.indent) return;
    out_.Append("\n");
    out_.AppendRepeated(*style_.indent, depth);
  }

  const JsonStyle& style_;
  Text& out_;
};

}  // namespace

void AppendStr(const Value& value, Text& out) {
  if (out.full()) return;
  switch (value.kind()) {
    case Kind::kUndefined:
      return;
    case Kind::kNone:
      return out.Append("None");
    case Kind::kBool:
      return out.Append(value.truthy() ? "True" : "False");
    case Kind::kInt:
      return out.Append(std::to_string(value.integer()));
    case Kind::kFloat:
      if (value.exact_digits() != nullptr) return out.Append(*value.exact_digits());
      return out.Append(FloatRepr(value.number()));
    case Kind::kString:
      return out.Append(value.text());
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kGenerator:
      return AppendItems(value, out);
    case Kind::kDict:
      return AppendEntries(value.dict(), out);
    case Kind::kObject:
      return out.Append(Message("<", value.type_name(), ">"));
  }
}

Text Str(const Value& value) {
  Text text;
  AppendStr(value, text);
  return text;
}

Text Repr(const Value& value) {
  Text text;
  AppendRepr(value, text);
  return text;
}

absl::StatusOr<Text> ToJson(const Value& value, const JsonStyle& style) {
  Text text;
  RETURN_IF_ERROR(JsonWriter(style, text).Write(value, 0));
  return text;
}

}  // namespace sluice::jinja
