#include "router/chat/jinja/formatting.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/chat/jinja/printing.h"
#include "router/chat/jinja/strings.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

constexpr size_t kMaxFloatPrecision = 100;

struct Specification {
  Text fill{" "};
  char align = 0;  // One of "<>^", or '=' to pad between the sign and the digits.
  char sign = 0;   // '+' or ' ', shown before a number that is not negative.
  size_t width = 0;
  std::optional<size_t> precision;
  char type = 0;
};

// Removes and returns the first byte of `rest` if it is among `choices`; otherwise returns 0.
char TakeOneOf(std::string_view& rest, std::string_view choices) {
  if (rest.empty() || choices.find(rest.front()) == std::string_view::npos) return 0;
  const char taken = rest.front();
  rest.remove_prefix(1);
  return taken;
}

size_t TakeNumber(std::string_view& rest) {
  size_t number = 0;
  while (const char digit = TakeOneOf(rest, "0123456789")) {
    number = std::min(number * 10 + static_cast<size_t>(digit - '0'), kMaxTemplateValueBytes + 1);
  }
  return number;
}

void TakeWidthAndPrecision(std::string_view& rest, Specification& specification) {
  specification.width = TakeNumber(rest);
  if (TakeOneOf(rest, ".")) specification.precision = TakeNumber(rest);
}

absl::StatusOr<Text> FormatNumber(const Value& value, const Specification& specification) {
  if (!value.is_number()) return value.Unsupported("cannot be formatted as a number");
  const char type = specification.type;
  if (type == 0 && !specification.precision) return Str(value);
  std::array<char, 512> buffer{};  // A double has at most 309 digits before the point.
  char* const begin = buffer.data();
  char* end = begin + buffer.size();
  const bool whole = std::string_view("dixXob").find(type) != std::string_view::npos;
  if (whole && value.is_integral()) {
    const int base = type == 'x' || type == 'X' ? 16 : type == 'o' ? 8 : type == 'b' ? 2 : 10;
    end = std::to_chars(begin, end, value.integer(), base).ptr;
  } else if (type == 'd' || type == 'i') {
    end = std::to_chars(begin, end, std::trunc(value.number()) + 0.0, std::chars_format::fixed).ptr;
  } else if (whole) {
    return value.Unsupported("cannot be formatted as an integer");
  } else {
    const size_t precision = specification.precision.value_or(6);
    if (precision > kMaxFloatPrecision) {
      return InvalidArgument("a precision passes the limit of ", kMaxFloatPrecision, " digits");
    }
    const auto format = type == 'f'                  ? std::chars_format::fixed
                        : type == 'e' || type == 'E' ? std::chars_format::scientific
                                                     : std::chars_format::general;
    end = std::to_chars(begin, end, value.number(), format, static_cast<int>(precision)).ptr;
  }
  const Text digits(std::string_view(begin, end));
  return type == 'X' || type == 'E' ? Upper(digits) : digits;
}

void AppendPadded(const Text& text, const Specification& specification, char align, Text& out) {
  const size_t padding =
      specification.width - std::min(specification.width, CountCharacters(text.bytes()));
  const size_t before = align == '<' ? 0 : align == '^' ? padding / 2 : padding;
  std::string_view digits = text.bytes();
  const size_t sign_size = align == '=' && TakeOneOf(digits, "+- ") ? 1 : 0;
  out.Append(text, 0, sign_size);
  out.AppendRepeated(specification.fill, before);
  out.Append(text, sign_size, text.size());
  out.AppendRepeated(specification.fill, padding - before);
}

absl::Status AppendField(const Value& value, const Specification& specification, Text& out) {
  const char type = specification.type;
  const char align = specification.align;
  if (type == 's' || type == 'r' || (type == 0 && !value.is_number())) {
    Text text = type == 'r' ? Repr(value) : Str(value);
    if (specification.precision) {
      text = text.Slice(0, OffsetOfCharacter(text.bytes(), *specification.precision));
    }
    AppendPadded(text, specification, align != 0 ? align : '<', out);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Text digits, FormatNumber(value, specification));
  Text text;
  if (specification.sign != 0 && !digits.bytes().starts_with('-')) {
    text.Append({&specification.sign, 1});
  }
  text.Append(digits);
  AppendPadded(text, specification, align != 0 ? align : '>', out);
  return absl::OkStatus();
}

// Reads what follows "%" or "%(name)".
absl::StatusOr<Specification> TakePercentSpecification(std::string_view& rest) {
  Specification specification{.align = '>'};
  bool zeros = false;
  while (const char flag = TakeOneOf(rest, "-+ 0")) {
    if (flag == '-') specification.align = '<';
    if (flag == '+' || flag == ' ') specification.sign = flag;
    zeros = zeros || flag == '0';
  }
  TakeWidthAndPrecision(rest, specification);
  specification.type = TakeOneOf(rest, "srdixXofeEg");
  if (specification.type == 0) return InvalidArgument("unsupported conversion after '%'");
  const bool numeric = specification.type != 's' && specification.type != 'r';
  if (zeros && numeric && specification.align == '>') {
    specification.fill = Text("0");
    specification.align = '=';
  }
  return specification;
}

// Reads the part of `format` in [begin, end), which follows ":".
absl::StatusOr<Specification> ParseBraceSpecification(const Text& format, size_t begin,
                                                      size_t end) {
  Specification specification;
  std::string_view rest = format.bytes().substr(begin, end - begin);
  if (rest.empty()) return specification;
  const size_t fill_size = CharacterAt(rest, 0).end;
  if (rest.substr(fill_size, 1).find_first_of("<>^=") == 0) {
    specification.fill = format.Slice(begin, begin + fill_size);
    rest.remove_prefix(fill_size);
  }
  specification.align = TakeOneOf(rest, "<>^=");
  specification.sign = TakeOneOf(rest, "+ ");
  if (TakeOneOf(rest, "0")) {
    specification.fill = Text("0");
    if (specification.align == 0) specification.align = '=';
  }
  TakeWidthAndPrecision(rest, specification);
  specification.type = TakeOneOf(rest, "sdxXobfeEg");
  if (!rest.empty()) return InvalidArgument("unsupported specification in a format() field");
  return specification;
}

// `next` counts the fields without a name.
Result FieldValue(std::string_view name, const Arguments& arguments, size_t& next) {
  std::string_view rest = name;
  const size_t index = name.empty() ? next++ : TakeNumber(rest);
  if (rest.empty() && index < arguments.positional.size()) return arguments.positional[index];
  if (const Value* value = arguments.keywords.Find(Value::String(name))) return *value;
  return InvalidArgument("format() has no argument for one of its fields");
}

// The value for the conversion at the start of `rest`, whose "(name)" is removed.
Result TakePercentValue(std::string_view& rest, const Value& values, size_t& next) {
  if (TakeOneOf(rest, "(")) {
    const size_t close = rest.find(')');
    const Value* value = values.is_dict() && close != std::string_view::npos
                             ? values.dict().Find(Value::String(rest.substr(0, close)))
                             : nullptr;
    if (value == nullptr) return InvalidArgument("no value for a name in the format string");
    rest.remove_prefix(close + 1);
    return *value;
  }
  const bool tuple = values.kind() == Value::Kind::kTuple;
  if (next >= (tuple ? values.items().size() : 1)) {
    return InvalidArgument("not enough arguments for the format string");
  }
  ++next;
  return tuple ? values.items()[next - 1] : values;
}

// Whether Python objects to `values` when the format took only `used` of them.
bool HasUnusedValues(const Value& values, size_t used) {
  if (values.kind() == Value::Kind::kTuple) return used < values.items().size();
  return used == 0 && !values.is_dict() && !values.has_items() && !values.is_undefined();
}

}  // namespace

absl::StatusOr<Text> PercentFormat(const Text& format, const Value& values, Context& context) {
  Text out;
  size_t next = 0;
  size_t copied = 0;
  for (size_t at = 0;
       !out.full() && (at = format.bytes().find('%', copied)) != std::string::npos;) {
    std::string_view rest = format.bytes().substr(at + 1);
    out.Append(format, copied, rest.starts_with('%') ? at + 1 : at);
    if (!TakeOneOf(rest, "%")) {
      ASSIGN_OR_RETURN(const Value value, TakePercentValue(rest, values, next));
      ASSIGN_OR_RETURN(const Specification specification, TakePercentSpecification(rest));
      RETURN_IF_ERROR(context.SpendOn(value));
      RETURN_IF_ERROR(AppendField(value, specification, out));
    }
    copied = format.size() - rest.size();
  }
  out.Append(format, copied, format.size());
  if (!out.full() && HasUnusedValues(values, next)) {
    return InvalidArgument("too many arguments for the format string");
  }
  return out;
}

absl::StatusOr<Text> BraceFormat(const Text& format, const Arguments& arguments, Context& context) {
  const std::string_view bytes = format.bytes();
  Text out;
  size_t next = 0;
  size_t copied = 0;
  for (size_t at = 0; !out.full() && (at = bytes.find_first_of("{}", copied)) != bytes.npos;) {
    if (at + 1 < bytes.size() && bytes[at + 1] == bytes[at]) {
      out.Append(format, copied, at + 1);
      copied = at + 2;
      continue;
    }
    const size_t close = bytes.find('}', at);
    if (close == at || close == bytes.npos) return InvalidArgument("unmatched brace in format()");
    const std::string_view field = bytes.substr(at + 1, close - at - 1);
    std::string_view name = field.substr(0, field.find(':'));
    ASSIGN_OR_RETURN(Specification specification,
                     ParseBraceSpecification(format, std::min(at + name.size() + 2, close), close));
    if (name.ends_with("!r") || name.ends_with("!s")) {
      specification.type = name.back();
      name.remove_suffix(2);
    }
    ASSIGN_OR_RETURN(const Value value, FieldValue(name, arguments, next));
    RETURN_IF_ERROR(context.SpendOn(value));
    out.Append(format, copied, at);
    RETURN_IF_ERROR(AppendField(value, specification, out));
    copied = close + 1;
  }
  out.Append(format, copied, format.size());
  return out;
}

}  // namespace sluice::jinja
