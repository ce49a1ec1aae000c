#include "router/chat/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/chat/jinja/formatting.h"
#include "router/chat/jinja/printing.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

absl::Status Mismatch(std::string_view verb, const Value& left, const Value& right) {
  const Value& culprit = right.is_undefined() ? right : left;
  return culprit.Unsupported(Message("cannot be ", verb, " '", right.type_name(), "'"));
}

absl::Status Overflow() { return InvalidArgument("an integer passes the limit of 64 bits"); }

Result IntegerPower(int64_t base, int64_t exponent) {
  int64_t power = 1;
  while (exponent > 0) {
    if (exponent % 2 == 1 && __builtin_mul_overflow(power, base, &power)) return Overflow();
    exponent /= 2;
    if (exponent > 0 && __builtin_mul_overflow(base, base, &base)) return Overflow();
  }
  return Value::Int(power);
}

Result IntegerArithmetic(Operator op, int64_t a, int64_t b) {
  if (op == Operator::kPower) return IntegerPower(a, b);
  if (op == Operator::kFloorDivide || op == Operator::kModulo) {
    if (a == std::numeric_limits<int64_t>::min() && b == -1) return Overflow();
    const int64_t borrow = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    return Value::Int(op == Operator::kModulo ? a % b + borrow * b : a / b - borrow);
  }
  int64_t result = 0;
  const bool overflow = op == Operator::kAdd        ? __builtin_add_overflow(a, b, &result)
                        : op == Operator::kSubtract ? __builtin_sub_overflow(a, b, &result)
                                                    : __builtin_mul_overflow(a, b, &result);
  if (overflow) return Overflow();
  return Value::Int(result);
}

double FloatModulo(double a, double b) {
  const double remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0, b);
  return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

double FloatArithmetic(Operator op, double a, double b) {
  switch (op) {
    case Operator::kAdd:
      return a + b;
    case Operator::kSubtract:
      return a - b;
    case Operator::kMultiply:
      return a * b;
    case Operator::kDivide:
      return a / b;
    case Operator::kFloorDivide:
      return std::round((a - FloatModulo(a, b)) / b);
    case Operator::kModulo:
      return FloatModulo(a, b);
    default:
      return std::pow(a, b);
  }
}

Result Arithmetic(Operator op, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) {
    return Mismatch(op == Operator::kAdd ? "added to" : "used in arithmetic with", left, right);
  }
  const bool divides =
      op == Operator::kDivide || op == Operator::kFloorDivide || op == Operator::kModulo;
  const bool inverts = op == Operator::kPower && right.number() < 0;
  if ((divides && right.number() == 0) || (inverts && left.number() == 0)) {
    return InvalidArgument("division by zero");
  }
  if (left.is_integral() && right.is_integral() && op != Operator::kDivide && !inverts) {
    return IntegerArithmetic(op, left.integer(), right.integer());
  }
  return Value::Float(FloatArithmetic(op, left.number(), right.number()));
}

Result PaidString(Text text, Context& context) {
  RETURN_IF_ERROR(context.SpendBytes(text.weight()));
  return Value::String(std::move(text));
}

Result Concatenate(const Value& left, const Value& right, Context& context) {
  Text text = Str(left);
  AppendStr(right, text);
  return PaidString(std::move(text), context);
}

Result Add(const Value& left, const Value& right, Context& context) {
  if (left.is_string() && right.is_string()) return Concatenate(left, right, context);
  if (!left.has_items() || left.kind() != right.kind()) {
    return Arithmetic(Operator::kAdd, left, right);
  }
  RETURN_IF_ERROR(context.Spend(left.items().size() + right.items().size()));
  Items items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::Sequence(left.kind(), std::move(items));
}

Result Repeat(const Value& sequence, int64_t count, Context& context) {
  const size_t bytes = sequence.is_string() ? sequence.text().size() : sequence.extent().bytes;
  const size_t times = bytes == 0 ? 0 : std::clamp<int64_t>(count, 0, kMaxTemplateValueBytes + 1);
  RETURN_IF_ERROR(CheckExtent({.bytes = bytes * times}));
  RETURN_IF_ERROR(context.SpendBytes(bytes * times));
  if (sequence.is_string()) {
    Text text;
    text.AppendRepeated(sequence.text(), times);
    RETURN_IF_ERROR(context.SpendBytes(text.weight() - text.size()));
    return Value::String(std::move(text));
  }
  Items items;
  for (size_t i = 0; i < times; ++i) {
    items.insert(items.end(), sequence.items().begin(), sequence.items().end());
  }
  return Value::Sequence(sequence.kind(), std::move(items));
}

Result Multiply(const Value& left, const Value& right, Context& context) {
  const auto repeats = [](const Value& sequence, const Value& count) {
    return (sequence.is_string() || sequence.has_items()) && count.is_integral();
  };
  if (repeats(left, right)) return Repeat(left, right.integer(), context);
  if (repeats(right, left)) return Repeat(right, left.integer(), context);
  return Arithmetic(Operator::kMultiply, left, right);
}

Result Modulo(const Value& left, const Value& right, Context& context) {
  if (!left.is_string()) return Arithmetic(Operator::kModulo, left, right);
  RETURN_IF_ERROR(context.SpendOn(left));
  ASSIGN_OR_RETURN(Text text, PercentFormat(left.text(), right, context));
  return PaidString(std::move(text), context);
}

absl::StatusOr<bool> Contains(const Value& container, const Value& item, Context& context) {
  if (container.is_undefined()) return false;
  RETURN_IF_ERROR(context.SpendOn(container.is_dict() ? item : container));
  if (container.is_dict()) return container.dict().Find(item) != nullptr;
  if (container.has_items()) {
    return std::ranges::find(container.items(), item) != container.items().end();
  }
  if (!container.is_string()) return container.Unsupported("cannot be searched with 'in'");
  if (!item.is_string()) return item.Unsupported("cannot be looked for in a string");
  return Find(container.bytes(), item.bytes()) != std::string_view::npos;
}

Result Comparison(Operator op, const Value& left, const Value& right, Context& context) {
  RETURN_IF_ERROR(context.SpendBytes(std::min(left.extent().bytes, right.extent().bytes)));
  if (op == Operator::kEqual) return Value::Bool(left == right);
  if (op == Operator::kNotEqual) return Value::Bool(left != right);
  ASSIGN_OR_RETURN(const std::partial_ordering order, Compare(left, right));
  if (op == Operator::kLess) return Value::Bool(std::is_lt(order));
  if (op == Operator::kLessOrEqual) return Value::Bool(std::is_lteq(order));
  return Value::Bool(op == Operator::kGreater ? std::is_gt(order) : std::is_gteq(order));
}

}  // namespace

Result Apply(Operator op, const Value& left, const Value& right, Context& context) {
  switch (op) {
    case Operator::kAdd:
      return Add(left, right, context);
    case Operator::kMultiply:
      return Multiply(left, right, context);
    case Operator::kModulo:
      return Modulo(left, right, context);
    case Operator::kSubtract:
    case Operator::kDivide:
    case Operator::kFloorDivide:
    case Operator::kPower:
      return Arithmetic(op, left, right);
    case Operator::kConcatenate:
      return Concatenate(left, right, context);
    case Operator::kIn:
    case Operator::kNotIn: {
      ASSIGN_OR_RETURN(const bool found, Contains(right, left, context));
      return Value::Bool(found == (op == Operator::kIn));
    }
    default:
      return Comparison(op, left, right, context);
  }
}

Result Negate(const Value& value) {
  if (value.is_integral()) return IntegerArithmetic(Operator::kSubtract, 0, value.integer());
  if (value.is_number()) return Value::Float(-value.number());
  return value.Unsupported("cannot be negated");
}

absl::StatusOr<std::partial_ordering> Compare(const Value& left, const Value& right) {
  using Order = std::partial_ordering;
  if (left.is_integral() && right.is_integral()) return Order(left.integer() <=> right.integer());
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is_string() && right.is_string()) return Order(left.bytes() <=> right.bytes());
  if (!left.has_items() || left.kind() != right.kind()) {
    return Mismatch("compared with", left, right);
  }
  const auto [a, b] = std::ranges::mismatch(left.items(), right.items());
  if (a != left.items().end() && b != right.items().end()) return Compare(*a, *b);
  return Order(left.items().size() <=> right.items().size());
}

absl::Status SortByKey(std::vector<Dict::Entry>& entries, bool reverse) {
  absl::Status status;
  // A multimap keeps equal keys in order and, unlike std::stable_sort, stays within bounds when
  // NaNs or mixed types make the comparison inconsistent.
  const auto before = [&](const Value& a, const Value& b) {
    const absl::StatusOr<std::partial_ordering> order = reverse ? Compare(b, a) : Compare(a, b);
    status.Update(order.status());
    return order.ok() && std::is_lt(*order);
  };
  std::multimap<Value, Value, decltype(before)> sorted(before);
  for (const Dict::Entry& entry : entries) {
    sorted.insert(entry);
    RETURN_IF_ERROR(status);
  }
  entries.assign(sorted.begin(), sorted.end());
  return absl::OkStatus();
}

}  // namespace sluice::jinja
