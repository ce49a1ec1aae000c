// The methods of dicts and lists.

#include <algorithm>

#include "engine/base/status.h"
#include "router/chat/jinja/access.h"
#include "router/chat/jinja/builtin.h"

namespace sluice::jinja {
namespace {

Result Mutate(const Call& call) {
  return call.subject.Unsupported("cannot be changed by a template; use a namespace");
}

Result Copy(const Call& call) { return call.subject; }

Result Get(const Call& call) {
  RETURN_IF_ERROR(call.context.SpendOn(call["key"]));
  if (const Value* value = call.subject.dict().Find(call["key"])) return *value;
  return call.Or("default", Value::None());
}

Result DictItems(const Call& call) {
  ASSIGN_OR_RETURN(Items tuples, EntryTuples(call.subject.dict(), call.context));
  return Value::List(std::move(tuples));
}

template <Value Dict::Entry::* kHalf>
Result Halves(const Call& call) {
  RETURN_IF_ERROR(call.context.Spend(call.subject.dict().size()));
  Items halves;
  for (const Dict::Entry& entry : call.subject.dict().entries()) halves.push_back(entry.*kHalf);
  return Value::List(std::move(halves));
}

Result Count(const Call& call) {
  RETURN_IF_ERROR(call.context.SpendOn(call.subject));
  return Value::Int(std::ranges::count(call.subject.items(), call["value"]));
}

Result Index(const Call& call) {
  RETURN_IF_ERROR(call.context.SpendOn(call.subject));
  const Items& items = call.subject.items();
  const auto match = std::ranges::find(items, call["value"]);
  if (match == items.end()) return InvalidArgument("index() did not find the value");
  return Value::Int(match - items.begin());
}

constexpr Builtin kDictMethods[] = {
    {"clear", "*", Mutate},
    {"copy", "", Copy},
    {"get", "key default?", Get},
    {"items", "", DictItems},
    {"keys", "", Halves<&Dict::Entry::first>},
    {"pop", "*", Mutate},
    {"popitem", "*", Mutate},
    {"setdefault", "*", Mutate},
    {"update", "*", Mutate},
    {"values", "", Halves<&Dict::Entry::second>},
};

constexpr Builtin kListMethods[] = {
    {"append", "*", Mutate},   {"clear", "*", Mutate},  {"copy", "", Copy},
    {"count", "value", Count}, {"extend", "*", Mutate}, {"index", "value", Index},
    {"insert", "*", Mutate},   {"pop", "*", Mutate},    {"remove", "*", Mutate},
    {"reverse", "*", Mutate},  {"sort", "*", Mutate},
};

}  // namespace

const Builtin* FindMethod(const Value& owner, std::string_view name) {
  if (owner.is_dict()) return FindBuiltin(kDictMethods, name);
  if (owner.has_items()) return FindBuiltin(kListMethods, name);
  return owner.is_string() ? FindStringMethod(name) : nullptr;
}

}  // namespace sluice::jinja
