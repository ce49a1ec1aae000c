#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "router/chat/jinja/syntax.h"
#include "router/chat/jinja/token_stream.h"

namespace sluice::jinja {

// Recursive descent over Jinja's expression grammar.
class ExpressionParser {
 public:
  using Parsed = absl::StatusOr<Expression>;
  using Rule = Parsed (ExpressionParser::*)();

  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  Parsed Conditional();  // A whole expression.
  Parsed Or();           // An expression that leaves a following `if` alone.
  Parsed Target();       // One variable, attribute or bracketed tuple to assign to.
  // One `item`, or a tuple of them if there are commas.
  Parsed Tuple(Rule item = &ExpressionParser::Conditional);
  // `name(arguments)`, after a "|".
  Parsed Filter(Expression subject);

  Expression Leaf(Expression::Kind kind, Value value) const;

 private:
  using Kind = Expression::Kind;
  using Operands = std::vector<Expression>;
  using Operators = std::initializer_list<std::pair<std::string_view, Operator>>;

  // From the loosest binding to the tightest.
  Parsed And();
  Parsed Not();
  Parsed Comparison();
  Parsed Sum();
  Parsed Concatenation();
  Parsed Product();
  Parsed Power();
  Parsed Filtered();
  Parsed Unary();
  Parsed Postfix();
  Parsed Primary();

  Parsed Logical(std::string_view word, Kind kind, Rule operand);
  Parsed Binary(Operators operators, Rule operand);
  std::optional<Operator> TakeOperator(Operators operators);
  Parsed Test(Expression subject);
  Parsed Attribute(Expression owner);
  Parsed Subscript(Expression owner);
  Parsed Bracketed(Kind kind, std::string_view closer);
  // `head` and then the arguments in parentheses, if there are any.
  absl::StatusOr<Operands> WithArguments(Expression head);
  Parsed Argument();
  Parsed Deeper(Rule rule);
  Parsed Node(Kind kind, Operands operands, Value value = {}) const;

  TokenStream& tokens_;
};

}  // namespace sluice::jinja
