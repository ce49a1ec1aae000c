#include "router/chat/jinja/renderer.h"

#include <algorithm>
#include <memory>
#include <span>

#include "engine/base/status.h"
#include "router/chat/jinja/access.h"
#include "router/chat/jinja/evaluator.h"
#include "router/chat/jinja/loop.h"
#include "router/chat/jinja/printing.h"

namespace sluice::jinja {
namespace {

using Outcome = absl::StatusOr<Flow>;

// Runs statements, appending what they print to `out`.
class Renderer {
 public:
  Renderer(std::time_t now, size_t most_steps) : context_(now, most_steps), evaluator_(context_) {}

  int failed_line() const { return evaluator_.failed_line(); }

  Outcome Run(const Body& body, Scope& scope, Text& out) {
    for (const Statement& statement : body) {
      const auto execute = [&](const auto& action) { return Execute(action, scope, out); };
      const auto visit = [&] { return std::visit(execute, statement.action); };
      ASSIGN_OR_RETURN(const Flow flow, evaluator_.Step(statement.line, visit));
      if (flow != Flow::kNormal) return flow;
    }
    return Flow::kNormal;
  }

 private:
  // A macro and the scope that defined it.
  class Closure : public Object {
   public:
    Closure(Renderer& renderer, const Macro& macro, Scope& scope)
        : renderer_(renderer), macro_(macro), scope_(scope.weak_from_this()) {}

    std::string_view type_name() const override { return "macro"; }
    bool callable() const override { return true; }
    Result Invoke(const Arguments& arguments, Context& /*context*/) override {
      const std::shared_ptr<Scope> outer = scope_.lock();
      if (outer == nullptr) {
        return InvalidArgument(macro_.name.bytes(),
                               "() is called outside the block that defined it");
      }
      return renderer_.CallMacro(macro_, arguments, *outer->NewChild());
    }

   private:
    Renderer& renderer_;
    const Macro& macro_;
    std::weak_ptr<Scope> scope_;
  };

  Outcome Execute(const Output& output, Scope& scope, Text& out) {
    ASSIGN_OR_RETURN(const Value value, evaluator_.Evaluate(output.value, scope));
    return Print(value, out);
  }

  Outcome Execute(const Assignment& assignment, Scope& scope, Text& /*out*/) {
    ASSIGN_OR_RETURN(const Value value, evaluator_.Evaluate(assignment.value, scope));
    RETURN_IF_ERROR(Assign(assignment.target, value, scope));
    return Flow::kNormal;
  }

  Outcome Execute(const If& statement, Scope& scope, Text& out) {
    for (const If::Branch& branch : statement.branches) {
      ASSIGN_OR_RETURN(const Value condition, evaluator_.Evaluate(branch.condition, scope));
      if (condition.truthy()) return Run(branch.body, scope, out);
    }
    return Run(statement.otherwise, scope, out);
  }

  Outcome Execute(const For& statement, Scope& scope, Text& out) {
    ASSIGN_OR_RETURN(Items items, LoopItems(statement, scope));
    Loop& loop = context_.New<Loop>(std::move(items));
    bool completed_a_turn = false;
    for (size_t i = 0; i < loop.size(); ++i) {
      const std::shared_ptr<Scope> turn = scope.NewChild();
      turn->Set(loop_name_, Value::Reference(loop));
      RETURN_IF_ERROR(Assign(statement.target, loop.MoveTo(i), *turn));
      ASSIGN_OR_RETURN(const Flow flow, Run(statement.body, *turn, out));
      if (flow == Flow::kBreak) break;
      completed_a_turn |= flow == Flow::kNormal;
    }
    // Jinja runs `else` also when `break` or `continue` cut every turn short.
    if (completed_a_turn) return Flow::kNormal;
    return Run(statement.otherwise, *scope.NewChild(), out);
  }

  static Outcome Execute(Flow jump, Scope& /*scope*/, Text& /*out*/) { return jump; }

  Outcome Execute(const Scoped& block, Scope& scope, Text& out) {
    const std::shared_ptr<Scope> inner = scope.NewChild();
    for (const Assignment& assignment : block.assignments) {
      ASSIGN_OR_RETURN(const Value value, evaluator_.Evaluate(assignment.value, scope));
      RETURN_IF_ERROR(Assign(assignment.target, value, *inner));
    }
    return Run(block.body, *inner, out);
  }

  Outcome Execute(const Capture& capture, Scope& scope, Text& out) {
    const std::shared_ptr<Scope> inner = scope.NewChild();
    Text text;
    ASSIGN_OR_RETURN(const Flow flow, Run(capture.body, *inner, text));
    if (flow != Flow::kNormal) return flow;
    inner->Set(Value::String(kCapturedText), Value::String(std::move(text)));
    ASSIGN_OR_RETURN(const Value value, evaluator_.Evaluate(capture.value, *inner));
    if (!capture.target) return Print(value, out);
    RETURN_IF_ERROR(Assign(*capture.target, value, scope));
    return Flow::kNormal;
  }

  Outcome Execute(const Macro& macro, Scope& scope, Text& /*out*/) {
    scope.Set(macro.name, Value::Reference(context_.New<Closure>(*this, macro, scope)));
    return Flow::kNormal;
  }

  Outcome Execute(const CallBlock& block, Scope& scope, Text& out) {
    Arguments arguments;
    arguments.keywords.Set(block.caller.name,
                           Value::Reference(context_.New<Closure>(*this, block.caller, scope)));
    ASSIGN_OR_RETURN(const Value value,
                     evaluator_.EvaluateCall(block.call, scope, std::move(arguments)));
    return Print(value, out);
  }

  Outcome Print(const Value& value, Text& out) {
    RETURN_IF_ERROR(context_.SpendOn(value));
    AppendStr(value, out);
    RETURN_IF_ERROR(CheckExtent({.bytes = out.weight()}));
    return Flow::kNormal;
  }

  absl::Status Assign(const Expression& target, const Value& value, Scope& scope) {
    RETURN_IF_ERROR(context_.Spend(1));
    if (target.kind == Expression::Kind::kVariable) {
      scope.Set(target.value, value);
      return absl::OkStatus();
    }
    if (target.kind == Expression::Kind::kAttribute) {
      ASSIGN_OR_RETURN(const Value owner, evaluator_.Evaluate(target.operands[0], scope));
      if (!owner.is_object()) return owner.Unsupported("is not a namespace");
      return owner.object().SetAttribute(target.value, value);
    }
    ASSIGN_OR_RETURN(const Items items, Iterate(value, context_));
    if (items.size() != target.operands.size()) {
      return InvalidArgument("cannot unpack ", items.size(), " values into ",
                             target.operands.size(), " variables");
    }
    for (size_t i = 0; i < items.size(); ++i) {
      RETURN_IF_ERROR(Assign(target.operands[i], items[i], scope));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Items> LoopItems(const For& statement, const Scope& scope) {
    ASSIGN_OR_RETURN(const Value sequence, evaluator_.Evaluate(statement.sequence, scope));
    ASSIGN_OR_RETURN(Items items, Iterate(sequence, context_));
    if (!statement.condition) return items;
    Items kept;
    const std::shared_ptr<Scope> trial = scope.NewChild();
    for (Value& item : items) {
      RETURN_IF_ERROR(Assign(statement.target, item, *trial));
      ASSIGN_OR_RETURN(const Value keep, evaluator_.Evaluate(*statement.condition, *trial));
      if (keep.truthy()) kept.push_back(std::move(item));
    }
    return kept;
  }

  Result CallMacro(const Macro& macro, const Arguments& arguments, Scope& scope) {
    RETURN_IF_ERROR(context_.Spend(kStepsPerAllocation + macro.parameters.size()));
    RETURN_IF_ERROR(BindExtraArguments(macro, arguments, scope));
    for (size_t i = 0; i < macro.parameters.size(); ++i) {
      const Macro::Parameter& parameter = macro.parameters[i];
      const Value* given = i < arguments.positional.size()
                               ? &arguments.positional[i]
                               : arguments.keywords.Find(parameter.name);
      Value value = given != nullptr ? *given : Value::Missing(parameter.name);
      if (given == nullptr && parameter.fallback) {
        ASSIGN_OR_RETURN(value, evaluator_.Evaluate(*parameter.fallback, scope));
      }
      scope.Set(parameter.name, std::move(value));
    }
    Text text;
    RETURN_IF_ERROR(Run(macro.body, scope, text).status());
    return Value::String(std::move(text));
  }

  // Sets `caller`, `varargs` and `kwargs` from the arguments that no parameter takes.
  absl::Status BindExtraArguments(const Macro& macro, const Arguments& arguments, Scope& scope) {
    const Items& positional = arguments.positional;
    const size_t taken = std::min(positional.size(), macro.parameters.size());
    if (macro.takes_varargs) {
      scope.Set(Value::String("varargs"),
                Value::Tuple({std::next(positional.begin(), taken), positional.end()}));
    } else if (taken < positional.size()) {
      return InvalidArgument(macro.name.bytes(), "() got too many arguments");
    }
    const auto open = std::span(macro.parameters).subspan(taken);
    RETURN_IF_ERROR(context_.Spend(open.size() * arguments.keywords.size()));
    Dict extra;
    for (const auto& [name, value] : arguments.keywords.entries()) {
      if (std::ranges::count(open, name, &Macro::Parameter::name) > 0) continue;
      if (name.bytes() == "caller") {
        scope.Set(name, value);
      } else if (macro.takes_kwargs) {
        extra.Set(name, value);
      } else {
        return InvalidArgument(macro.name.bytes(), "() got the unexpected argument '", name.bytes(),
                               "'");
      }
    }
    if (macro.takes_kwargs) scope.Set(Value::String("kwargs"), Value::Mapping(std::move(extra)));
    return absl::OkStatus();
  }

  Context context_;
  Evaluator evaluator_;
  const Value loop_name_ = Value::String("loop");
};

}  // namespace

absl::StatusOr<Text> Render(const Body& body, Dict variables, std::time_t now, size_t most_steps) {
  Renderer renderer(now, most_steps);
  Text out;
  const auto scope = std::make_shared<Scope>(nullptr, std::move(variables));
  absl::Status status = renderer.Run(body, *scope, out).status();
  if (status.ok()) return out;
  if (absl::IsFailedPrecondition(status)) return status;
  return WithContext(status, Message("line ", renderer.failed_line()));
}

}  // namespace sluice::jinja
