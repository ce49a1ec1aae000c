// What can follow `is`.

#include "engine/base/status.h"
#include "router/chat/jinja/builtin.h"
#include "router/chat/jinja/operators.h"
#include "router/chat/jinja/strings.h"

namespace sluice::jinja {
namespace {

using Kind = Value::Kind;

template <Kind... kKinds>
Result IsOfKind(const Call& call) {
  return Value::Bool(((call.subject.kind() == kKinds) || ...));
}

Result IsDefined(const Call& call) { return Value::Bool(!call.subject.is_undefined()); }

template <bool kValue>
Result IsBoolean(const Call& call) {
  return Value::Bool(call.subject.kind() == Kind::kBool && call.subject.truthy() == kValue);
}

Result IsCallable(const Call& call) {
  const Value& subject = call.subject;
  return Value::Bool(subject.is_undefined() ||
                     (subject.is_object() && subject.object().callable()));
}

template <Operator kOperator>
Result Holds(const Call& call) {
  return Apply(kOperator, call.subject, call["other"], call.context);
}

Result IsSameAs(const Call& call) {
  if (call.subject.kind() != call["other"].kind()) return Value::Bool(false);
  return Holds<Operator::kEqual>(call);
}

Result LeavesRemainder(const Call& call, const Value& divisor, int64_t expected) {
  ASSIGN_OR_RETURN(const Value rest, Apply(Operator::kModulo, call.subject, divisor, call.context));
  return Value::Bool(rest == Value::Int(expected));
}

Result IsEven(const Call& call) { return LeavesRemainder(call, Value::Int(2), 0); }
Result IsOdd(const Call& call) { return LeavesRemainder(call, Value::Int(2), 1); }
Result IsDivisibleBy(const Call& call) { return LeavesRemainder(call, call["num"], 0); }

template <bool (*kPredicate)(std::string_view)>
Result StringIs(const Call& call) {
  return Value::Bool(call.subject.is_string() && kPredicate(call.subject.bytes()));
}

bool NamesFilter(std::string_view name) { return FindFilter(name) != nullptr; }
bool NamesTest(std::string_view name) { return FindTest(name) != nullptr; }

constexpr Builtin kTests[] = {
    {"!=", "other", Holds<Operator::kNotEqual>},
    {"<", "other", Holds<Operator::kLess>},
    {"<=", "other", Holds<Operator::kLessOrEqual>},
    {"==", "other", Holds<Operator::kEqual>},
    {">", "other", Holds<Operator::kGreater>},
    {">=", "other", Holds<Operator::kGreaterOrEqual>},
    {"boolean", "", IsOfKind<Kind::kBool>},
    {"callable", "", IsCallable},
    {"defined", "", IsDefined},
    {"divisibleby", "num", IsDivisibleBy},
    {"eq", "other", Holds<Operator::kEqual>},
    {"equalto", "other", Holds<Operator::kEqual>},
    {"even", "", IsEven},
    {"false", "", IsBoolean<false>},
    {"filter", "", StringIs<NamesFilter>},
    {"float", "", IsOfKind<Kind::kFloat>},
    {"ge", "other", Holds<Operator::kGreaterOrEqual>},
    {"greaterthan", "other", Holds<Operator::kGreater>},
    {"gt", "other", Holds<Operator::kGreater>},
    {"in", "other", Holds<Operator::kIn>},
    {"integer", "", IsOfKind<Kind::kInt>},
    {"iterable", "",
     IsOfKind<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kTuple, Kind::kDict,
              Kind::kGenerator>},
    {"le", "other", Holds<Operator::kLessOrEqual>},
    {"lessthan", "other", Holds<Operator::kLess>},
    {"lower", "", StringIs<IsAllLower>},
    {"lt", "other", Holds<Operator::kLess>},
    {"mapping", "", IsOfKind<Kind::kDict>},
    {"ne", "other", Holds<Operator::kNotEqual>},
    {"none", "", IsOfKind<Kind::kNone>},
    {"number", "", IsOfKind<Kind::kBool, Kind::kInt, Kind::kFloat>},
    {"odd", "", IsOdd},
    {"sameas", "other", IsSameAs},
    {"sequence", "",
     IsOfKind<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kTuple, Kind::kDict>},
    {"string", "", IsOfKind<Kind::kString>},
    {"test", "", StringIs<NamesTest>},
    {"true", "", IsBoolean<true>},
    {"undefined", "", IsOfKind<Kind::kUndefined>},
    {"upper", "", StringIs<IsAllUpper>},
};

}  // namespace

const Builtin* FindTest(std::string_view name) { return FindBuiltin(kTests, name); }

}  // namespace sluice::jinja
