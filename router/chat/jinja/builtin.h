// How filters, tests, methods and global functions are declared and called.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "router/chat/jinja/context.h"
#include "router/chat/jinja/value.h"

namespace sluice::jinja {

// A call whose arguments have been matched to a builtin's parameters.
struct Call {
  Context& context;
  const Value& subject;  // What is filtered or tested, or the owner of the method.
  std::vector<std::pair<std::string_view, Value>> named;
  Arguments rest;  // What "*" took.

  // The argument for `parameter`, or else `fallback`.
  Value Or(std::string_view parameter, Value fallback) const;
  Value operator[](std::string_view parameter) const { return Or(parameter, Value()); }
  // Whether it was given, as something other than none.
  bool Has(std::string_view parameter) const;
  // These fail on an argument of another type.
  absl::StatusOr<int64_t> Int(std::string_view parameter, int64_t fallback) const;
  absl::StatusOr<Text> String(std::string_view parameter, std::string_view fallback = "") const;
};

struct Builtin {
  std::string_view name;
  // Names between spaces. "?" ends an optional one, and a final "*" takes all other arguments.
  std::string_view parameters;
  Result (*function)(const Call& call);

  // Pays for the strings that go in and come out. `function` pays for the items that it visits.
  Result Invoke(const Value& subject, const Arguments& arguments, Context& context) const;
  // An object that calls this on `subject`.
  Value Bind(const Value& subject, Context& context) const;
};

// Null if `table` has none of that name.
const Builtin* FindBuiltin(std::span<const Builtin> table, std::string_view name);

// Each of these is null if there is no such builtin.
const Builtin* FindFilter(std::string_view name);
const Builtin* FindSequenceFilter(std::string_view name);  // A part of FindFilter.
const Builtin* FindTest(std::string_view name);
const Builtin* FindMethod(const Value& owner, std::string_view name);
const Builtin* FindStringMethod(std::string_view name);  // A part of FindMethod.
const Builtin* FindGlobal(std::string_view name);

}  // namespace sluice::jinja
