#include "router/chat/jinja/access.h"

#include <algorithm>

#include "engine/base/status.h"
#include "router/chat/jinja/builtin.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

// The positions that a slice selects: `count` of them, `step` apart.
struct Selection {
  int64_t first;
  int64_t step;
  int64_t count;
};

Selection Select(const SliceBounds& bounds, size_t length) {
  const auto size = static_cast<int64_t>(length);
  const int64_t step = bounds.step.value_or(1);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = size + lowest;
  const auto resolve = [&](std::optional<int64_t> bound, int64_t fallback) {
    return bound ? std::clamp(*bound < 0 ? *bound + size : *bound, lowest, highest) : fallback;
  };
  const int64_t start = resolve(bounds.start, step > 0 ? lowest : highest);
  const int64_t stop = resolve(bounds.stop, step > 0 ? highest : lowest);
  return {start, step, static_cast<int64_t>(CountSteps(start, stop, step))};
}

Text SliceText(const Text& text, const SliceBounds& bounds) {
  const std::string_view bytes = text.bytes();
  const auto [first, step, count] = Select(bounds, CountCharacters(bytes));
  if (count == 0) return {};
  Character c = CharacterAt(bytes, OffsetOfCharacter(bytes, first));
  if (step == 1) return text.Slice(c.begin, OffsetOfCharacter(bytes, first + count));
  Text slice = text.Slice(c.begin, c.end);
  for (int64_t i = 1; i < count; ++i) {
    for (int64_t skipped = 0; skipped < std::abs(step); ++skipped) {
      c = step > 0 ? CharacterAt(bytes, c.end) : CharacterBefore(bytes, c.begin);
    }
    slice.Append(text, c.begin, c.end);
  }
  return slice;
}

Result ItemAt(const Value& sequence, int64_t index, Context& context) {
  const auto size = static_cast<int64_t>(sequence.is_string() ? CountCharacters(sequence.bytes())
                                                              : sequence.items().size());
  if (sequence.is_string()) RETURN_IF_ERROR(context.SpendOn(sequence));
  if (index < -size || index >= size) return Value();
  if (index < 0) index += size;
  if (sequence.has_items()) return sequence.items()[index];
  const Character c = CharacterAt(sequence.bytes(), OffsetOfCharacter(sequence.bytes(), index));
  return Value::String(sequence.text().Slice(c.begin, c.end));
}

}  // namespace

Result GetAttribute(const Value& owner, const Value& name, Context& context) {
  if (const Builtin* method = FindMethod(owner, name.bytes())) return method->Bind(owner, context);
  return GetItem(owner, name, context);
}

Result GetItem(const Value& owner, const Value& key, Context& context) {
  if (owner.is_undefined()) return owner.Unsupported("has no items");
  RETURN_IF_ERROR(context.SpendOn(key));
  if (owner.is_dict()) {
    if (const Value* item = owner.dict().Find(key)) return *item;
  }
  if (key.is_integral() && (owner.is_string() || owner.has_items())) {
    return ItemAt(owner, key.integer(), context);
  }
  if (!key.is_string()) return Value();
  if (owner.is_object()) return owner.object().Attribute(key, context);
  if (const Builtin* method = FindMethod(owner, key.bytes())) return method->Bind(owner, context);
  return Value::Missing(key);
}

Result GetSlice(const Value& sequence, const SliceBounds& bounds, Context& context) {
  if (bounds.step == 0) return InvalidArgument("the step of a slice cannot be zero");
  if (sequence.is_string()) {
    RETURN_IF_ERROR(context.SpendOn(sequence));
    return Value::String(SliceText(sequence.text(), bounds));
  }
  if (!sequence.has_items()) return sequence.Unsupported("cannot be sliced");
  const auto [first, step, count] = Select(bounds, sequence.items().size());
  RETURN_IF_ERROR(context.Spend(count));
  Items items;
  items.reserve(count);
  for (int64_t i = 0; i < count; ++i) items.push_back(sequence.items()[first + i * step]);
  return Value::Sequence(sequence.kind(), std::move(items));
}

absl::StatusOr<Items> Iterate(const Value& value, Context& context) {
  Items items;
  if (value.has_items()) {
    items = value.items();
  } else if (value.is_dict()) {
    for (const Dict::Entry& entry : value.dict().entries()) items.push_back(entry.first);
  } else if (value.is_string()) {
    RETURN_IF_ERROR(context.Spend(value.text().size() * kStepsPerAllocation));
    for (const Character c : Characters(value.bytes())) {
      items.push_back(Value::String(value.text().Slice(c.begin, c.end)));
    }
  } else if (!value.is_undefined()) {
    return value.Unsupported("is not iterable");
  }
  RETURN_IF_ERROR(context.Spend(items.size()));
  return items;
}

absl::StatusOr<Items> EntryTuples(const Dict& dict, Context& context) {
  RETURN_IF_ERROR(context.Spend(dict.size() * kStepsPerAllocation));
  Items tuples;
  for (const auto& [key, value] : dict.entries()) tuples.push_back(Value::Tuple({key, value}));
  return tuples;
}

uint64_t CountSteps(int64_t start, int64_t stop, int64_t step) {
  if (step > 0 ? start >= stop : start <= stop) return 0;
  // Unsigned differences cannot overflow.
  const auto distance = [](uint64_t low, uint64_t high) { return high - low; };
  return step > 0 ? (distance(start, stop) - 1) / distance(0, step) + 1
                  : (distance(stop, start) - 1) / distance(step, 0) + 1;
}

}  // namespace sluice::jinja
