// Filters on one string, number or value. Those on many are in sequence_filters.cc.

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "engine/base/status.h"
#include "router/chat/jinja/builtin.h"
#include "router/chat/jinja/formatting.h"
#include "router/chat/jinja/operators.h"
#include "router/chat/jinja/printing.h"
#include "router/chat/jinja/strings.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

Result Default(const Call& call) {
  const Value& subject = call.subject;
  if (!subject.is_undefined() && (subject.truthy() || !call["boolean"].truthy())) return subject;
  return call.Or("default_value", Value::String(""));
}

absl::StatusOr<Text> SubjectText(const Call& call) {
  if (!call.subject.is_string()) RETURN_IF_ERROR(call.context.SpendOn(call.subject));
  return Str(call.subject);
}

Result String(const Call& call) {
  return call.subject.is_string() ? call.subject : Value::String(Str(call.subject));
}

template <Text (*kTransform)(const Text&)>
Result Transformed(const Call& call) {
  return Value::String(kTransform(Str(call.subject)));
}

Text Title(const Text& text) {
  return TitleCase(text, [](char32_t code) {
    return IsSpace(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
  });
}

Text EscapeHtml(const Text& text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
  Text out;
  size_t copied = 0;
  for (size_t at = 0; (at = text.bytes().find_first_of(kSpecial, copied)) != kSpecial.npos;) {
    out.Append(text, copied, at);
    out.Append(kEntities[kSpecial.find(text.bytes()[at])], text.OriginOf(at, at + 1));
    copied = at + 1;
  }
  out.Append(text, copied, text.size());
  return out;
}

Result Trim(const Call& call) {
  ASSIGN_OR_RETURN(const Text text, SubjectText(call));
  ASSIGN_OR_RETURN(const Text characters, call.String("chars"));
  return Value::String(Strip(text, Side::kBoth,
                             call.Has("chars") ? std::optional(characters.bytes()) : std::nullopt));
}

Result ReplaceFilter(const Call& call) {
  ASSIGN_OR_RETURN(const Text text, SubjectText(call));
  ASSIGN_OR_RETURN(const int64_t limit, call.Int("count", -1));
  RETURN_IF_ERROR(call.context.SpendOn(Value::Tuple({call["old"], call["new"]})));
  return Value::String(Replace(text, Str(call["old"]).bytes(), Str(call["new"]), limit));
}

Result Center(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t width, call.Int("width", 80));
  return Value::String(Pad(Str(call.subject), width, Text(" "), Side::kBoth));
}

// An argument that is either the indentation itself or a number of spaces.
absl::StatusOr<Text> Indentation(const Call& call, std::string_view parameter) {
  if (call[parameter].is_string()) return call[parameter].text();
  ASSIGN_OR_RETURN(const int64_t width, call.Int(parameter, 4));
  Text spaces = Pad(Text(), width, Text(" "), Side::kLeft);
  RETURN_IF_ERROR(call.context.SpendBytes(spaces.size()));
  return spaces;
}

Result Indent(const Call& call) {
  if (!call.subject.is_string()) return call.subject.Unsupported("cannot be indented");
  ASSIGN_OR_RETURN(const Text indentation, Indentation(call, "width"));
  Text text = call.subject.text();
  text.Append("\n");
  ASSIGN_OR_RETURN(const Items lines, SplitLines(text, /*keep_ends=*/false, call.context));
  Text out;
  for (const Value& line : lines) {
    const bool first = &line == &lines.front();
    if (!first) out.Append("\n");
    if (first ? call["first"].truthy() : line.truthy() || call["blank"].truthy()) {
      out.Append(indentation);
    }
    out.Append(line.text());
  }
  return Value::String(std::move(out));
}

Result Truncate(const Call& call) {
  ASSIGN_OR_RETURN(const Text text, SubjectText(call));
  ASSIGN_OR_RETURN(const int64_t length, call.Int("length", 255));
  ASSIGN_OR_RETURN(const Text ending, call.String("end", "..."));
  ASSIGN_OR_RETURN(const int64_t leeway, call.Int("leeway", 5));
  const auto ending_length = static_cast<int64_t>(CountCharacters(ending.bytes()));
  if (length < ending_length) return InvalidArgument("truncate() has no room for its ending");
  if (static_cast<int64_t>(CountCharacters(text.bytes())) - length <= leeway) return call.subject;
  size_t end = OffsetOfCharacter(text.bytes(), length - ending_length);
  if (!call["killwords"].truthy()) end = std::min(end, text.bytes().substr(0, end).rfind(' '));
  Text out = text.Slice(0, end);
  out.Append(ending);
  return Value::String(std::move(out));
}

Result WordCount(const Call& call) {
  ASSIGN_OR_RETURN(const Text text, SubjectText(call));
  int64_t count = 0;
  bool in_word = false;
  for (const Character c : Characters(text.bytes())) {
    const bool was_in_word = in_word;
    in_word = c.code == '_' || IsLetter(c.code) || IsDigit(c.code);
    if (in_word && !was_in_word) ++count;
  }
  return Value::Int(count);
}

Result Format(const Call& call) {
  ASSIGN_OR_RETURN(const Text format, SubjectText(call));
  const Value values = call.rest.keywords.size() > 0 ? Value::Mapping(call.rest.keywords)
                                                     : Value::Tuple(call.rest.positional);
  ASSIGN_OR_RETURN(Text text, PercentFormat(format, values, call.context));
  return Value::String(std::move(text));
}

Result ToJsonFilter(const Call& call) {
  JsonStyle style{.ensure_ascii = call["ensure_ascii"].truthy(),
                  .sort_keys = call["sort_keys"].truthy()};
  if (call.Has("indent")) {
    ASSIGN_OR_RETURN(style.indent, Indentation(call, "indent"));
    style.item_separator = Text(",");
  }
  if (call.Has("separators")) {
    const Value pair = call["separators"];
    if (!pair.has_items() || pair.items().size() != 2) return pair.Unsupported("is not a pair");
    RETURN_IF_ERROR(call.context.SpendOn(pair));
    style.item_separator = Str(pair.items()[0]);
    style.key_separator = Str(pair.items()[1]);
  }
  RETURN_IF_ERROR(call.context.SpendOn(call.subject));
  ASSIGN_OR_RETURN(Text json, ToJson(call.subject, style));
  return Value::String(std::move(json));
}

// Empty unless all of `text` is a number, apart from white space around it.
template <typename Number, typename... Base>
std::optional<Number> ParseNumber(const Text& text, Base... base) {
  const Text stripped = Strip(text, Side::kBoth, std::nullopt);
  std::string_view digits = stripped.bytes();
  if (digits.starts_with('+')) digits.remove_prefix(1);
  Number number = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(std::to_address(digits.begin()), end, number, base...);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

std::optional<double> AsFloat(const Value& value) {
  if (value.is_string()) return ParseNumber<double>(value.text());
  return value.is_number() ? std::optional(value.number()) : std::nullopt;
}

Result Float(const Call& call) {
  if (call.subject.is_undefined()) return call.subject.Unsupported("is not a number");
  if (const std::optional<double> number = AsFloat(call.subject)) return Value::Float(*number);
  return call.Or("default", Value::Float(0));
}

Result Int(const Call& call) {
  const Value& subject = call.subject;
  if (subject.is_undefined()) return subject.Unsupported("is not a number");
  if (subject.is_integral()) return Value::Int(subject.integer());
  ASSIGN_OR_RETURN(const int64_t base, call.Int("base", 10));
  if (subject.is_string() && base >= 2 && base <= 36) {
    const auto whole = ParseNumber<int64_t>(subject.text(), static_cast<int>(base));
    if (whole) return Value::Int(*whole);
  }
  const std::optional<double> number = AsFloat(subject);
  if (number && std::abs(*number) < 0x1p63) return Value::Int(static_cast<int64_t>(*number));
  if (number && std::isfinite(*number)) {
    return InvalidArgument("an integer passes the limit of 64 bits");
  }
  return call.Or("default", Value::Int(0));
}

Result Abs(const Call& call) {
  if (!call.subject.is_number()) return call.subject.Unsupported("is not a number");
  return std::signbit(call.subject.number()) ? Negate(call.subject) : call.subject;
}

// Goes through decimal digits, as Python does: scaling first would round 2.675 up.
double RoundToPlaces(double number, int places) {
  std::array<char, 512> digits{};
  char* const end = digits.data() + digits.size();
  std::from_chars(digits.data(),
                  std::to_chars(digits.data(), end, number, std::chars_format::fixed, places).ptr,
                  number);
  return number;
}

Result Round(const Call& call) {
  constexpr int64_t kMostPlaces = 100;
  if (!call.subject.is_number()) return call.subject.Unsupported("is not a number");
  ASSIGN_OR_RETURN(const int64_t places, call.Int("precision", 0));
  ASSIGN_OR_RETURN(const Text method, call.String("method", "common"));
  if (places < 0 || places > kMostPlaces) {
    return InvalidArgument("round() takes a precision from 0 to ", kMostPlaces);
  }
  const double number = call.subject.number();
  const double scale = std::pow(10.0, static_cast<double>(places));
  if (method.bytes() == "ceil") return Value::Float(std::ceil(number * scale) / scale);
  if (method.bytes() == "floor") return Value::Float(std::floor(number * scale) / scale);
  if (method.bytes() != "common") return InvalidArgument("round() takes common, ceil or floor");
  if (call.subject.is_integral()) return call.subject;
  return Value::Float(RoundToPlaces(number, static_cast<int>(places)));
}

constexpr Builtin kFilters[] = {
    {"abs", "", Abs},
    {"capitalize", "", Transformed<Capitalize>},
    {"center", "width?", Center},
    {"d", "default_value? boolean?", Default},
    {"default", "default_value? boolean?", Default},
    {"e", "", Transformed<EscapeHtml>},
    {"escape", "", Transformed<EscapeHtml>},
    {"float", "default?", Float},
    {"format", "*", Format},
    {"indent", "width? first? blank?", Indent},
    {"int", "default? base?", Int},
    {"lower", "", Transformed<Lower>},
    {"replace", "old new count?", ReplaceFilter},
    {"round", "precision? method?", Round},
    {"safe", "", String},
    {"string", "", String},
    {"title", "", Transformed<Title>},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", ToJsonFilter},
    {"trim", "chars?", Trim},
    {"truncate", "length? killwords? end? leeway?", Truncate},
    {"upper", "", Transformed<Upper>},
    {"wordcount", "", WordCount},
};

}  // namespace

const Builtin* FindFilter(std::string_view name) {
  const Builtin* filter = FindBuiltin(kFilters, name);
  return filter != nullptr ? filter : FindSequenceFilter(name);
}

}  // namespace sluice::jinja
