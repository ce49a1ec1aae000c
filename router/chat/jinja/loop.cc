#include "router/chat/jinja/loop.h"

#include "engine/base/status.h"
#include "router/chat/jinja/builtin.h"

namespace sluice::jinja {
namespace {

Loop& LoopOf(const Call& call) { return static_cast<Loop&>(call.subject.object()); }

Result Cycle(const Call& call) {
  const Items& choices = call.rest.positional;
  if (choices.empty()) return InvalidArgument("cycle() needs an argument");
  return choices[LoopOf(call).index() % choices.size()];
}

Result Changed(const Call& call) {
  const Value values = Value::Tuple(call.rest.positional);
  RETURN_IF_ERROR(call.context.SpendOn(values));
  return Value::Bool(LoopOf(call).Changed(values));
}

constexpr Builtin kMethods[] = {{"cycle", "*", Cycle}, {"changed", "*", Changed}};

Value Count(size_t count) { return Value::Int(static_cast<int64_t>(count)); }

}  // namespace

Value Loop::Attribute(const Value& name, Context& context) {
  const std::string_view word = name.bytes();
  const bool last = index_ + 1 == size();
  if (word == "index0") return Count(index_);
  if (word == "index") return Count(index_ + 1);
  if (word == "first") return Value::Bool(index_ == 0);
  if (word == "last") return Value::Bool(last);
  if (word == "length") return Count(size());
  if (word == "revindex") return Count(size() - index_);
  if (word == "revindex0") return Count(size() - index_ - 1);
  if (word == "depth") return Count(1);
  if (word == "depth0") return Count(0);
  if (word == "previtem" && index_ > 0) return items_[index_ - 1];
  if (word == "nextitem" && !last) return items_[index_ + 1];
  const Builtin* method = FindBuiltin(kMethods, word);
  return method != nullptr ? method->Bind(Value::Reference(*this), context) : Value::Missing(name);
}

}  // namespace sluice::jinja
