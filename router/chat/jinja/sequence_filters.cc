// Filters on the items of a list, the keys of a dict or the characters of a string.

#include <algorithm>
#include <bit>
#include <charconv>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/chat/jinja/access.h"
#include "router/chat/jinja/builtin.h"
#include "router/chat/jinja/operators.h"
#include "router/chat/jinja/printing.h"
#include "router/chat/jinja/strings.h"
#include "router/chat/jinja/unicode.h"

namespace sluice::jinja {
namespace {

using Keyed = std::vector<Dict::Entry>;  // Each item after the key that it is compared by.

absl::StatusOr<Items> SubjectItems(const Call& call) { return Iterate(call.subject, call.context); }

// Follows a path such as "function.name" or "parts.0". Without a path, gives `item`. `fallback`,
// unless null, stands in for each part that is absent.
Result Follow(Value item, const Value& path, Context& context, const Value* fallback = nullptr) {
  const auto descend = [&](const Value& key) {
    Result inner = GetItem(item, key, context);
    return inner.ok() && inner->is_undefined() && fallback != nullptr ? *fallback : inner;
  };
  if (path.is_undefined() || path.is_none()) return item;
  if (!path.is_string()) return descend(path);
  RETURN_IF_ERROR(context.SpendOn(path));
  ASSIGN_OR_RETURN(const Items parts, Split(path.text(), ".", -1, Side::kLeft, context));
  for (const Value& part : parts) {
    const char* const begin = std::to_address(part.bytes().begin());
    const char* const end = begin + part.bytes().size();
    uint32_t index = 0;
    const bool is_index = begin != end && std::from_chars(begin, end, index).ptr == end;
    ASSIGN_OR_RETURN(item, descend(is_index ? Value::Int(index) : part));
  }
  return item;
}

// The subject's items, or what the argument "attribute" leads to in each.
absl::StatusOr<Items> Attributes(const Call& call) {
  ASSIGN_OR_RETURN(Items items, SubjectItems(call));
  for (Value& item : items) {
    ASSIGN_OR_RETURN(item, Follow(item, call["attribute"], call.context));
  }
  return items;
}

absl::StatusOr<Keyed> WithKeys(const Items& items, const Value& path, const Call& call) {
  Keyed keyed;
  for (const Value& item : items) {
    ASSIGN_OR_RETURN(Value key, Follow(item, path, call.context));
    RETURN_IF_ERROR(call.context.SpendOn(key));
    if (key.is_string() && !call["case_sensitive"].truthy()) key = Value::String(Lower(key.text()));
    keyed.emplace_back(std::move(key), item);
  }
  return keyed;
}

Result Sorted(const Items& items, const Value& path, bool reverse, const Call& call) {
  ASSIGN_OR_RETURN(Keyed keyed, WithKeys(items, path, call));
  RETURN_IF_ERROR(call.context.Spend(keyed.size() * std::bit_width(keyed.size())));
  RETURN_IF_ERROR(SortByKey(keyed, reverse));
  Items sorted;
  for (Dict::Entry& entry : keyed) sorted.push_back(std::move(entry.second));
  return Value::List(std::move(sorted));
}

Result Sort(const Call& call) {
  ASSIGN_OR_RETURN(const Items items, SubjectItems(call));
  return Sorted(items, call["attribute"], call["reverse"].truthy(), call);
}

Result DictSort(const Call& call) {
  if (!call.subject.is_dict()) return call.subject.Unsupported("is not a dict");
  ASSIGN_OR_RETURN(const Text by, call.String("by", "key"));
  if (by.bytes() != "key" && by.bytes() != "value") {
    return InvalidArgument("dictsort() sorts by 'key' or by 'value'");
  }
  ASSIGN_OR_RETURN(const Items tuples, EntryTuples(call.subject.dict(), call.context));
  return Sorted(tuples, Value::Int(by.bytes() == "key" ? 0 : 1), call["reverse"].truthy(), call);
}

template <bool kLargest>
Result Extreme(const Call& call) {
  ASSIGN_OR_RETURN(const Items items, SubjectItems(call));
  ASSIGN_OR_RETURN(const Value sorted, Sorted(items, call["attribute"], kLargest, call));
  return items.empty() ? Value() : sorted.items().front();
}

Result Unique(const Call& call) {
  ASSIGN_OR_RETURN(const Items items, SubjectItems(call));
  ASSIGN_OR_RETURN(const Keyed keyed, WithKeys(items, call["attribute"], call));
  Dict seen;
  Items unique;
  for (const auto& [key, item] : keyed) {
    RETURN_IF_ERROR(CheckHashable(key));
    seen.Set(key, Value());
    if (seen.size() > unique.size()) unique.push_back(item);
  }
  return Value::Generator(std::move(unique));
}

Result Length(const Call& call) {
  const Value& subject = call.subject;
  if (subject.is_undefined()) return Value::Int(0);
  if (subject.is_string()) return Value::Unsigned(CountCharacters(subject.bytes()));
  if (subject.is_dict()) return Value::Unsigned(subject.dict().size());
  if (subject.has_items()) return Value::Unsigned(subject.items().size());
  return subject.Unsupported("has no length");
}

Result List(const Call& call) {
  ASSIGN_OR_RETURN(Items items, SubjectItems(call));
  return Value::List(std::move(items));
}

template <int kIndex>
Result End(const Call& call) {
  const bool indexed = call.subject.has_items() || call.subject.is_string();
  ASSIGN_OR_RETURN(const Value sequence, indexed ? Result(call.subject) : List(call));
  return GetItem(sequence, Value::Int(kIndex), call.context);
}

Result Reverse(const Call& call) {
  if (call.subject.is_string()) return GetSlice(call.subject, {.step = -1}, call.context);
  ASSIGN_OR_RETURN(Items items, SubjectItems(call));
  std::ranges::reverse(items);
  return Value::Generator(std::move(items));
}

Result DictItems(const Call& call) {
  if (call.subject.is_undefined()) return Value::Generator({});
  if (!call.subject.is_dict()) return call.subject.Unsupported("is not a dict");
  ASSIGN_OR_RETURN(Items tuples, EntryTuples(call.subject.dict(), call.context));
  return Value::Generator(std::move(tuples));
}

Result JoinFilter(const Call& call) {
  ASSIGN_OR_RETURN(const Items items, Attributes(call));
  RETURN_IF_ERROR(call.context.SpendOn(call["d"]));
  return Value::String(Join(items, Str(call["d"])));
}

Result Sum(const Call& call) {
  ASSIGN_OR_RETURN(const Items items, Attributes(call));
  Value total = call.Or("start", Value::Int(0));
  for (const Value& item : items) {
    ASSIGN_OR_RETURN(total, Apply(Operator::kAdd, total, item, call.context));
  }
  return total;
}

Result Batch(const Call& call) {
  ASSIGN_OR_RETURN(const int64_t size, call.Int("linecount", 0));
  if (size < 1 || size > kMaxTemplateRangeItems) {
    return InvalidArgument("batch() takes a size from 1 to ", kMaxTemplateRangeItems);
  }
  ASSIGN_OR_RETURN(const Items items, SubjectItems(call));
  Items batches;
  for (auto next = items.begin(); next != items.end();) {
    const auto first = std::exchange(next, next + std::min(size, items.end() - next));
    Items batch(first, next);
    if (call.Has("fill_with")) batch.resize(size, call["fill_with"]);
    RETURN_IF_ERROR(call.context.Spend(kStepsPerAllocation + batch.size()));
    batches.push_back(Value::List(std::move(batch)));
  }
  return Value::Generator(std::move(batches));
}

// The filter or test that the argument "name" names.
absl::StatusOr<const Builtin*> Named(const Call& call, const Builtin* (*find)(std::string_view),
                                     std::string_view what) {
  ASSIGN_OR_RETURN(const Text name, call.String("name"));
  if (const Builtin* builtin = find(name.bytes())) return builtin;
  return InvalidArgument("unknown ", what, " '", name.bytes(), "'");
}

Result MapAttribute(const Call& call) {
  const Value* path = call.rest.keywords.Find(Value::String("attribute"));
  const Value* fallback = call.rest.keywords.Find(Value::String("default"));
  if (path == nullptr) return InvalidArgument("map() needs a filter or an attribute");
  if (fallback != nullptr && fallback->is_none()) fallback = nullptr;
  ASSIGN_OR_RETURN(Items items, SubjectItems(call));
  for (Value& item : items) {
    ASSIGN_OR_RETURN(item, Follow(item, *path, call.context, fallback));
  }
  return Value::Generator(std::move(items));
}

Result Map(const Call& call) {
  if (!call.subject.truthy()) return Value::Generator({});
  if (!call.Has("name")) return MapAttribute(call);
  if (call.rest.positional.size() > kMaxTemplateSyntaxDepth) {
    // Each argument can name `map` again, one level of recursion deeper.
    return InvalidArgument("map() has more than the limit of ", kMaxTemplateSyntaxDepth,
                           " arguments");
  }
  ASSIGN_OR_RETURN(const Builtin* filter, Named(call, FindFilter, "filter"));
  ASSIGN_OR_RETURN(Items items, SubjectItems(call));
  for (Value& item : items) {
    ASSIGN_OR_RETURN(item, filter->Invoke(item, call.rest, call.context));
  }
  return Value::Generator(std::move(items));
}

// select, reject, selectattr and rejectattr.
template <bool kKeepMatches>
Result Select(const Call& call) {
  if (!call.subject.truthy()) return Value::Generator({});
  const Builtin* test = nullptr;
  if (call.Has("name")) {
    ASSIGN_OR_RETURN(test, Named(call, FindTest, "test"));
  }
  ASSIGN_OR_RETURN(Items items, SubjectItems(call));
  Items kept;
  for (Value& item : items) {
    ASSIGN_OR_RETURN(Value verdict, Follow(item, call["attribute"], call.context));
    if (test != nullptr) {
      ASSIGN_OR_RETURN(verdict, test->Invoke(verdict, call.rest, call.context));
    }
    if (verdict.truthy() == kKeepMatches) kept.push_back(std::move(item));
  }
  return Value::Generator(std::move(kept));
}

constexpr Builtin kFilters[] = {
    {"batch", "linecount fill_with?", Batch},
    {"count", "", Length},
    {"dictsort", "case_sensitive? by? reverse?", DictSort},
    {"first", "", End<0>},
    {"items", "", DictItems},
    {"join", "d? attribute?", JoinFilter},
    {"last", "", End<-1>},
    {"length", "", Length},
    {"list", "", List},
    {"map", "name? *", Map},
    {"max", "case_sensitive? attribute?", Extreme<true>},
    {"min", "case_sensitive? attribute?", Extreme<false>},
    {"reject", "name? *", Select<false>},
    {"rejectattr", "attribute name? *", Select<false>},
    {"reverse", "", Reverse},
    {"select", "name? *", Select<true>},
    {"selectattr", "attribute name? *", Select<true>},
    {"sort", "reverse? case_sensitive? attribute?", Sort},
    {"sum", "attribute? start?", Sum},
    {"unique", "case_sensitive? attribute?", Unique},
};

}  // namespace

const Builtin* FindSequenceFilter(std::string_view name) { return FindBuiltin(kFilters, name); }

}  // namespace sluice::jinja
