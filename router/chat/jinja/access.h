// Looking inside values: attributes, subscripts, slices and iteration.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "router/chat/jinja/context.h"
#include "router/chat/jinja/value.h"

namespace sluice::jinja {

// `owner.name` prefers a method to an item, and `owner[key]` an item to a method. What is absent
// is undefined; only looking inside an undefined value fails.
Result GetAttribute(const Value& owner, const Value& name, Context& context);
Result GetItem(const Value& owner, const Value& key, Context& context);

struct SliceBounds {
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  std::optional<int64_t> step;
};

Result GetSlice(const Value& sequence, const SliceBounds& bounds, Context& context);

// The items of a list, the characters of a string, the keys of a dict; nothing for undefined.
absl::StatusOr<Items> Iterate(const Value& value, Context& context);

// A (key, value) tuple for each entry.
absl::StatusOr<Items> EntryTuples(const Dict& dict, Context& context);

// How many of start, start + step, ... come before `stop`. `step` must not be zero.
uint64_t CountSteps(int64_t start, int64_t stop, int64_t step);

}  // namespace sluice::jinja
