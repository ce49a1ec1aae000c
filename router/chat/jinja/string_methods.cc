// The methods of strings.

#include <algorithm>
#include <optional>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/chat/jinja/access.h"
#include "router/chat/jinja/builtin.h"
#include "router/chat/jinja/formatting.h"
#include "router/chat/jinja/strings.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

absl::StatusOr<std::optional<std::string_view>> OptionalString(const Call& call,
                                                               std::string_view parameter) {
  RETURN_IF_ERROR(call.String(parameter).status());
  return call.Has(parameter) ? std::optional(call[parameter].bytes()) : std::nullopt;
}

// The part of the subject between the arguments "start" and "end".
Result Window(const Call& call) {
  if (!call.Has("start") && !call.Has("end")) return call.subject;
  SliceBounds bounds;
  ASSIGN_OR_RETURN(bounds.start, call.Int("start", 0));
  ASSIGN_OR_RETURN(bounds.stop, call.Int("end", kMaxTemplateValueBytes));
  return GetSlice(call.subject, bounds, call.context);
}

template <Text (*kTransform)(const Text&)>
Result Transformed(const Call& call) {
  return Value::String(kTransform(call.subject.text()));
}

Text Title(const Text& text) {
  return TitleCase(text, [](char32_t code) { return !IsLower(code) && !IsUpper(code); });
}

template <bool (*kPredicate)(std::string_view)>
Result Satisfies(const Call& call) {
  return Value::Bool(kPredicate(call.subject.bytes()));
}

template <bool (*... kClasses)(char32_t)>
Result ConsistsOf(const Call& call) {
  for (const Character c : Characters(call.subject.bytes())) {
    if (!(kClasses(c.code) || ...)) return Value::Bool(false);
  }
  return Value::Bool(call.subject.truthy());
}

template <Side kSide>
Result StripMethod(const Call& call) {
  ASSIGN_OR_RETURN(const auto characters, OptionalString(call, "chars"));
  return Value::String(Strip(call.subject.text(), kSide, characters));
}

template <Side kFrom>
Result SplitMethod(const Call& call) {
  ASSIGN_OR_RETURN(const auto separator, OptionalString(call, "sep"));
  ASSIGN_OR_RETURN(const int64_t limit, call.Int("maxsplit", -1));
  ASSIGN_OR_RETURN(Items pieces, Split(call.subject.text(), separator, limit, kFrom, call.context));
  return Value::List(std::move(pieces));
}

Result SplitLinesMethod(const Call& call) {
  ASSIGN_OR_RETURN(Items lines,
                   SplitLines(call.subject.text(), call["keepends"].truthy(), call.context));
  return Value::List(std::move(lines));
}

size_t FindFrom(Side side, std::string_view text, std::string_view needle) {
  return side == Side::kLeft ? Find(text, needle) : FindLast(text, needle);
}

template <Side kFrom>
Result Partition(const Call& call) {
  ASSIGN_OR_RETURN(const Text separator, call.String("sep"));
  if (separator.empty()) return InvalidArgument("the separator is empty");
  RETURN_IF_ERROR(call.context.SpendOn(call.subject));
  const Text& text = call.subject.text();
  size_t begin = FindFrom(kFrom, text.bytes(), separator.bytes());
  size_t end = begin + separator.size();
  if (begin == kNowhere) begin = end = kFrom == Side::kLeft ? text.size() : 0;
  return Value::Tuple({Value::String(text.Slice(0, begin)), Value::String(text.Slice(begin, end)),
                       Value::String(text.Slice(end, text.size()))});
}

template <Side kFrom>
Result Position(const Call& call) {
  ASSIGN_OR_RETURN(const Text needle, call.String("sub"));
  ASSIGN_OR_RETURN(const Value window, Window(call));
  ASSIGN_OR_RETURN(int64_t start, call.Int("start", 0));
  const size_t at = FindFrom(kFrom, window.bytes(), needle.bytes());
  const auto length = static_cast<int64_t>(CountCharacters(call.subject.bytes()));
  if (at == kNowhere || start > length) return Value::Int(-1);
  if (start < 0) start = std::max<int64_t>(start + length, 0);
  return Value::Int(start + static_cast<int64_t>(CountCharacters(window.bytes().substr(0, at))));
}

template <Side kFrom>
Result Index(const Call& call) {
  ASSIGN_OR_RETURN(Value index, Position<kFrom>(call));
  if (index.integer() < 0) return InvalidArgument("index() did not find the substring");
  return index;
}

Result Count(const Call& call) {
  ASSIGN_OR_RETURN(const Text needle, call.String("sub"));
  ASSIGN_OR_RETURN(const Value window, Window(call));
  if (needle.empty()) return Value::Unsigned(CountCharacters(window.bytes()) + 1);
  int64_t count = 0;
  for (size_t at = 0; (at = Find(window.bytes(), needle.bytes(), at)) != kNowhere;) {
    at += needle.size();
    ++count;
  }
  return Value::Int(count);
}

bool HasAffix(std::string_view text, std::string_view affix, Side side) {
  return side == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Result HasAnyAffix(const Call& call) {
  ASSIGN_OR_RETURN(const Value window, Window(call));
  const Value given = call["affix"];
  RETURN_IF_ERROR(call.context.SpendOn(given));
  const Value affixes = given.kind() == Value::Kind::kTuple ? given : Value::Tuple({given});
  for (const Value& affix : affixes.items()) {
    if (!affix.is_string()) return affix.Unsupported("cannot be a prefix or suffix");
    if (HasAffix(window.bytes(), affix.bytes(), kSide)) return Value::Bool(true);
  }
  return Value::Bool(false);
}

template <Side kSide>
Result RemoveAffix(const Call& call) {
  ASSIGN_OR_RETURN(const Text affix, call.String("affix"));
  const Text& text = call.subject.text();
  if (!HasAffix(text.bytes(), affix.bytes(), kSide)) return call.subject;
  const size_t begin = kSide == Side::kLeft ? affix.size() : 0;
  return Value::String(text.Slice(begin, begin + text.size() - affix.size()));
}

Result ReplaceMethod(const Call& call) {
  ASSIGN_OR_RETURN(const Text old, call.String("old"));
  ASSIGN_OR_RETURN(const Text replacement, call.String("new"));
  ASSIGN_OR_RETURN(const int64_t limit, call.Int("count", -1));
  return Value::String(Replace(call.subject.text(), old.bytes(), replacement, limit));
}

Result JoinMethod(const Call& call) {
  ASSIGN_OR_RETURN(const Items items, Iterate(call["iterable"], call.context));
  for (const Value& item : items) {
    if (!item.is_string()) return item.Unsupported("cannot be joined as a string");
  }
  return Value::String(Join(items, call.subject.text()));
}

template <Side kSide>
Result PadMethod(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t width, call.Int("width", 0));
  ASSIGN_OR_RETURN(const Text fill, call.String("fillchar", " "));
  if (CountCharacters(fill.bytes()) != 1) return InvalidArgument("the fill must be one character");
  return Value::String(Pad(call.subject.text(), width, fill, kSide));
}

Result ZeroFill(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t width, call.Int("width", 0));
  const Text& text = call.subject.text();
  const int sign = text.bytes().starts_with('-') || text.bytes().starts_with('+') ? 1 : 0;
  Text filled = text.Slice(0, sign);
  filled.Append(Pad(text.Slice(sign, text.size()), std::max<int64_t>(width, 0) - sign, Text("0"),
                    Side::kLeft));
  return Value::String(std::move(filled));
}

Result Format(const Call& call) {
  ASSIGN_OR_RETURN(Text text, BraceFormat(call.subject.text(), call.rest, call.context));
  return Value::String(std::move(text));
}

constexpr Builtin kMethods[] = {
    {"capitalize", "", Transformed<Capitalize>},
    {"center", "width fillchar?", PadMethod<Side::kBoth>},
    {"count", "sub start? end?", Count},
    {"endswith", "affix start? end?", HasAnyAffix<Side::kRight>},
    {"find", "sub start? end?", Position<Side::kLeft>},
    {"format", "*", Format},
    {"index", "sub start? end?", Index<Side::kLeft>},
    {"isalnum", "", ConsistsOf<IsLetter, IsDigit>},
    {"isalpha", "", ConsistsOf<IsLetter>},
    {"isdigit", "", ConsistsOf<IsDigit>},
    {"islower", "", Satisfies<IsAllLower>},
    {"isspace", "", ConsistsOf<IsSpace>},
    {"isupper", "", Satisfies<IsAllUpper>},
    {"join", "iterable", JoinMethod},
    {"ljust", "width fillchar?", PadMethod<Side::kRight>},
    {"lower", "", Transformed<Lower>},
    {"lstrip", "chars?", StripMethod<Side::kLeft>},
    {"partition", "sep", Partition<Side::kLeft>},
    {"removeprefix", "affix", RemoveAffix<Side::kLeft>},
    {"removesuffix", "affix", RemoveAffix<Side::kRight>},
    {"replace", "old new count?", ReplaceMethod},
    {"rfind", "sub start? end?", Position<Side::kRight>},
    {"rindex", "sub start? end?", Index<Side::kRight>},
    {"rjust", "width fillchar?", PadMethod<Side::kLeft>},
    {"rpartition", "sep", Partition<Side::kRight>},
    {"rsplit", "sep? maxsplit?", SplitMethod<Side::kRight>},
    {"rstrip", "chars?", StripMethod<Side::kRight>},
    {"split", "sep? maxsplit?", SplitMethod<Side::kLeft>},
    {"splitlines", "keepends?", SplitLinesMethod},
    {"startswith", "affix start? end?", HasAnyAffix<Side::kLeft>},
    {"strip", "chars?", StripMethod<Side::kBoth>},
    {"title", "", Transformed<Title>},
    {"upper", "", Transformed<Upper>},
    {"zfill", "width", ZeroFill},
};

}  // namespace

const Builtin* FindStringMethod(std::string_view name) { return FindBuiltin(kMethods, name); }

}  // namespace sluice::jinja
