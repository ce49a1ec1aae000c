// Python's operators, and Jinja's "~". Integers have 64 bits, and overflow is an error.
#pragma once

#include <compare>
#include <vector>

#include "absl/status/statusor.h"
#include "router/chat/jinja/context.h"
#include "router/chat/jinja/value.h"

namespace sluice::jinja {

enum class Operator {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

Result Apply(Operator op, const Value& left, const Value& right, Context& context);
Result Negate(const Value& value);

// Fails where Python's "<" does.
absl::StatusOr<std::partial_ordering> Compare(const Value& left, const Value& right);

// A stable sort of pairs by their first halves.
absl::Status SortByKey(std::vector<Dict::Entry>& entries, bool reverse);

}  // namespace sluice::jinja
