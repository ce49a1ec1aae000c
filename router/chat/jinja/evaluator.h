#pragma once

#include "absl/status/statusor.h"
#include "router/chat/jinja/context.h"
#include "router/chat/jinja/scope.h"
#include "router/chat/jinja/syntax.h"

namespace sluice::jinja {

// Computes expressions for one rendering, and keeps its count of recursion.
class Evaluator {
 public:
  explicit Evaluator(Context& context) : context_(context) {}

  Result Evaluate(const Expression& expression, const Scope& scope);

  // Evaluates a kCall, adding its arguments to `arguments`.
  Result EvaluateCall(const Expression& call, const Scope& scope, Arguments arguments = {});

  // Returns `work()` as one step, one level deeper, of what is written on `line`.
  template <typename Work>
  auto Step(int line, Work work) -> decltype(work()) {
    const absl::Status entered = Enter();
    auto result = entered.ok() ? work() : entered;
    --depth_;
    if (!result.ok() && failed_line_ == 0) failed_line_ = line;
    return result;
  }

  // The line of the innermost step that failed.
  int failed_line() const { return failed_line_; }

 private:
  absl::Status Enter();
  Result Dispatch(const Expression& expression, const Scope& scope);
  Result Variable(const Value& name, const Scope& scope);
  Result Logical(const Expression& expression, const Scope& scope);
  Result Comparison(const Expression& expression, const Scope& scope);
  Result ApplyBuiltin(const Expression& expression, const Scope& scope);
  // For the kinds that always need all their operands.
  Result Combine(const Expression& expression, Items operands);
  absl::Status AddArgument(const Expression& argument, const Scope& scope, Arguments& arguments);

  Context& context_;
  int depth_ = 0;
  int failed_line_ = 0;
};

}  // namespace sluice::jinja
