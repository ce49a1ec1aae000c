#include "router/chat/jinja/evaluator.h"

#include <span>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/chat/jinja/access.h"
#include "router/chat/jinja/builtin.h"
#include "router/chat/jinja/parser.h"

namespace sluice::jinja {
namespace {

using Kind = Expression::Kind;

Result MakeDict(const Items& keys_and_values, Context& context) {
  Dict dict;
  for (size_t i = 0; i < keys_and_values.size(); i += 2) {
    RETURN_IF_ERROR(context.SpendOn(keys_and_values[i]));
    RETURN_IF_ERROR(CheckHashable(keys_and_values[i]));
    dict.Set(keys_and_values[i], keys_and_values[i + 1]);
  }
  return Value::Mapping(std::move(dict));
}

absl::StatusOr<std::optional<int64_t>> SliceBound(const Value& bound) {
  if (bound.is_none()) return std::optional<int64_t>();
  if (!bound.is_integral()) return bound.Unsupported("cannot be the bound of a slice");
  return std::optional(bound.integer());
}

Result Slice(const Items& operands, Context& context) {
  SliceBounds bounds;
  ASSIGN_OR_RETURN(bounds.start, SliceBound(operands[1]));
  ASSIGN_OR_RETURN(bounds.stop, SliceBound(operands[2]));
  ASSIGN_OR_RETURN(bounds.step, SliceBound(operands[3]));
  return GetSlice(operands[0], bounds, context);
}

}  // namespace

absl::Status Evaluator::Enter() {
  if (++depth_ > kMaxTemplateRecursion) {
    return InvalidArgument("recursion is deeper than the limit of ", kMaxTemplateRecursion,
                           " levels");
  }
  return context_.Spend(1);
}

Result Evaluator::Evaluate(const Expression& expression, const Scope& scope) {
  return Step(expression.line, [&]() -> Result {
    Result result = Dispatch(expression, scope);
    if (result.ok()) RETURN_IF_ERROR(CheckExtent(result->extent()));
    return result;
  });
}

Result Evaluator::Dispatch(const Expression& expression, const Scope& scope) {
  switch (expression.kind) {
    case Kind::kLiteral:
      return expression.value;
    case Kind::kVariable:
      return Variable(expression.value, scope);
    case Kind::kAnd:
    case Kind::kOr:
    case Kind::kConditional:
      return Logical(expression, scope);
    case Kind::kComparison:
      return Comparison(expression, scope);
    case Kind::kCall:
      return EvaluateCall(expression, scope);
    case Kind::kFilter:
    case Kind::kTest:
      return ApplyBuiltin(expression, scope);
    default:
      break;
  }
  Items operands;
  operands.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) {
    ASSIGN_OR_RETURN(operands.emplace_back(), Evaluate(operand, scope));
  }
  return Combine(expression, std::move(operands));
}

Result Evaluator::Combine(const Expression& expression, Items operands) {
  switch (expression.kind) {
    case Kind::kList:
      return Value::List(std::move(operands));
    case Kind::kTuple:
      return Value::Tuple(std::move(operands));
    case Kind::kDict:
      return MakeDict(operands, context_);
    case Kind::kAttribute:
      return GetAttribute(operands[0], expression.value, context_);
    case Kind::kItem:
      return GetItem(operands[0], operands[1], context_);
    case Kind::kSlice:
      return Slice(operands, context_);
    case Kind::kNot:
      return Value::Bool(!operands[0].truthy());
    case Kind::kNegate:
      return Negate(operands[0]);
    case Kind::kBinary:
      return Apply(expression.operators[0], operands[0], operands[1], context_);
    default:  // The kinds that only say how an argument is passed.
      return operands[0];
  }
}

Result Evaluator::Variable(const Value& name, const Scope& scope) {
  if (const Value* value = scope.Find(name)) return *value;
  if (const Builtin* global = FindGlobal(name.bytes())) return global->Bind(Value(), context_);
  return Value::Missing(name);
}

Result Evaluator::Logical(const Expression& expression, const Scope& scope) {
  ASSIGN_OR_RETURN(Value first, Evaluate(expression.operands[0], scope));
  if (expression.kind == Kind::kConditional) {
    return Evaluate(expression.operands[first.truthy() ? 1 : 2], scope);
  }
  if (first.truthy() == (expression.kind == Kind::kOr)) return first;
  return Evaluate(expression.operands[1], scope);
}

Result Evaluator::Comparison(const Expression& expression, const Scope& scope) {
  ASSIGN_OR_RETURN(Value left, Evaluate(expression.operands[0], scope));
  for (size_t i = 0; i < expression.operators.size(); ++i) {
    ASSIGN_OR_RETURN(Value right, Evaluate(expression.operands[i + 1], scope));
    ASSIGN_OR_RETURN(const Value holds, Apply(expression.operators[i], left, right, context_));
    if (!holds.truthy()) return Value::Bool(false);
    left = std::move(right);
  }
  return Value::Bool(true);
}

Result Evaluator::ApplyBuiltin(const Expression& expression, const Scope& scope) {
  if (expression.builtin == nullptr) return UnknownBuiltin(expression);
  ASSIGN_OR_RETURN(const Value subject, Evaluate(expression.operands[0], scope));
  Arguments arguments;
  for (const Expression& argument : std::span(expression.operands).subspan(1)) {
    RETURN_IF_ERROR(AddArgument(argument, scope, arguments));
  }
  return expression.builtin->Invoke(subject, arguments, context_);
}

Result Evaluator::EvaluateCall(const Expression& call, const Scope& scope, Arguments arguments) {
  ASSIGN_OR_RETURN(const Value callee, Evaluate(call.operands[0], scope));
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    RETURN_IF_ERROR(AddArgument(argument, scope, arguments));
  }
  if (!callee.is_object()) return callee.Unsupported("is not callable");
  return callee.object().Invoke(arguments, context_);
}

absl::Status Evaluator::AddArgument(const Expression& argument, const Scope& scope,
                                    Arguments& arguments) {
  ASSIGN_OR_RETURN(Value value, Evaluate(argument, scope));
  if (argument.kind == Kind::kKeyword) {
    arguments.keywords.Set(argument.value, std::move(value));
  } else if (argument.kind == Kind::kSpread) {
    ASSIGN_OR_RETURN(const Items items, Iterate(value, context_));
    arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
  } else if (argument.kind == Kind::kSpreadDict) {
    if (!value.is_dict()) return value.Unsupported("cannot follow '**'");
    RETURN_IF_ERROR(context_.SpendOn(value));
    for (const auto& [name, item] : value.dict().entries()) {
      if (!name.is_string()) return name.Unsupported("cannot be the name of an argument");
      arguments.keywords.Set(name, item);
    }
  } else {
    arguments.positional.push_back(std::move(value));
  }
  return absl::OkStatus();
}

}  // namespace sluice::jinja
