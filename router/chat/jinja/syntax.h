// A parsed template.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "router/chat/jinja/operators.h"
#include "router/chat/jinja/value.h"

namespace sluice::jinja {

struct Builtin;

struct Expression {
  // Each comment lists the operands.
  enum class Kind {
    kLiteral,
    kVariable,
    kList,         // Items.
    kTuple,        // Items.
    kDict,         // Keys and values in turn.
    kAttribute,    // Owner.
    kItem,         // Owner, key.
    kSlice,        // Owner, start, stop, step.
    kCall,         // Callee, arguments.
    kFilter,       // Subject, arguments.
    kTest,         // Subject, arguments.
    kKeyword,      // An argument's value.
    kSpread,       // The list of a `*list` argument.
    kSpreadDict,   // The dict of a `**dict` argument.
    kNot,          // Operand.
    kNegate,       // Operand.
    kAnd,          // Left, right.
    kOr,           // Left, right.
    kBinary,       // Left, right.
    kComparison,   // Two or more, as in `a < b <= c`.
    kConditional,  // Condition, value if true, value if false.
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  int height = 1;
  Value value;  // The literal, or the name of a variable, attribute, filter, test or keyword.
  std::vector<Expression> operands;
  std::vector<Operator> operators;   // One between each two operands of kBinary and kComparison.
  const Builtin* builtin = nullptr;  // Null if the filter or test is unknown.

  std::string_view name() const { return value.bytes(); }
};

struct Statement;
using Body = std::vector<Statement>;

// A target is a variable, an attribute of a namespace, or a tuple of targets.
struct Assignment {
  Expression target;
  Expression value;
};

struct Output {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Body body;
  };

  std::vector<Branch> branches;
  Body otherwise;
};

struct For {
  Expression target;
  Expression sequence;
  std::optional<Expression> condition;
  Body body;
  Body otherwise;
};

// How a body ended. As a statement: `break` or `continue`.
enum class Flow { kNormal, kBreak, kContinue };

// A `with` or `generation` block.
struct Scoped {
  std::vector<Assignment> assignments;
  Body body;
};

// A `set` block, or without a target a `filter` block. `value` finds the rendered body in the
// variable kCapturedText, whose name no template can spell.
struct Capture {
  std::optional<Expression> target;
  Expression value;
  Body body;
};
inline constexpr std::string_view kCapturedText = "<captured>";

struct Macro {
  struct Parameter {
    Value name;
    std::optional<Expression> fallback;
  };

  Value name;
  std::vector<Parameter> parameters;
  Body body;
  // A macro takes more arguments than it names only if it mentions `varargs` or `kwargs`.
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

struct CallBlock {
  Expression call;
  Macro caller;
};

struct Statement {
  int line = 0;
  std::variant<Output, Assignment, If, For, Flow, Scoped, Capture, Macro, CallBlock> action;
};

}  // namespace sluice::jinja
