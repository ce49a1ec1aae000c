#include "router/chat/jinja/expression_parser.h"

#include <algorithm>
#include <string>

#include "engine/base/limits.h"
#include "router/chat/jinja/builtin.h"

namespace sluice::jinja {
namespace {

using Parsed = ExpressionParser::Parsed;

// An initializer list would copy whole trees.
template <typename... Expressions>
std::vector<Expression> Gather(Expressions&... expressions) {
  std::vector<Expression> operands;
  (operands.push_back(std::move(expressions)), ...);
  return operands;
}

std::optional<Value> ConstantNamed(std::string_view name) {
  if (name == "true" || name == "True") return Value::Bool(true);
  if (name == "false" || name == "False") return Value::Bool(false);
  if (name == "none" || name == "None") return Value::None();
  return std::nullopt;
}

// Whether `token` starts the argument of a test written without parentheses: `is divisibleby 3`.
bool StartsBareArgument(const Token& token) {
  const std::string& word = token.spelling;
  if (token.kind == Token::Kind::kName) return word != "else" && word != "or" && word != "and";
  return token.kind == Token::Kind::kLiteral || word == "[" || word == "{";
}

}  // namespace

Expression ExpressionParser::Leaf(Kind kind, Value value) const {
  return {.kind = kind, .line = tokens_.Peek().line, .value = std::move(value)};
}

Parsed ExpressionParser::Node(Kind kind, Operands operands, Value value) const {
  Expression node = Leaf(kind, std::move(value));
  for (const Expression& operand : operands)
    node.height = std::max(node.height, operand.height + 1);
  if (node.height > kMaxTemplateSyntaxDepth) return tokens_.TooDeep();
  if (kind == Kind::kFilter) node.builtin = FindFilter(node.name());
  if (kind == Kind::kTest) node.builtin = FindTest(node.name());
  node.operands = std::move(operands);
  return node;
}

Parsed ExpressionParser::Deeper(Rule rule) {
  return tokens_.Nested([&] { return (this->*rule)(); });
}

Parsed ExpressionParser::Tuple(Rule item) {
  ASSIGN_OR_RETURN(Expression first, Deeper(item));
  if (!tokens_.At(",")) return first;
  Operands items = Gather(first);
  while (tokens_.Take(",") && !tokens_.At(")") && !tokens_.At("}}") && !tokens_.At("%}")) {
    ASSIGN_OR_RETURN(items.emplace_back(), Deeper(item));
  }
  return Node(Kind::kTuple, std::move(items));
}

Parsed ExpressionParser::Target() {
  if (tokens_.Take("(")) {
    ASSIGN_OR_RETURN(Expression tuple, Tuple(&ExpressionParser::Target));
    RETURN_IF_ERROR(tokens_.Expect(")"));
    return tuple;
  }
  if (ConstantNamed(tokens_.Peek().spelling)) return tokens_.Expected("a variable");
  ASSIGN_OR_RETURN(Value name, tokens_.ExpectName());
  Expression variable = Leaf(Kind::kVariable, std::move(name));
  if (!tokens_.Take(".")) return variable;
  ASSIGN_OR_RETURN(Value attribute, tokens_.ExpectName());
  return Node(Kind::kAttribute, Gather(variable), std::move(attribute));
}

Parsed ExpressionParser::Conditional() {
  ASSIGN_OR_RETURN(Expression value, Or());
  while (tokens_.Take("if")) {
    ASSIGN_OR_RETURN(Expression condition, Or());
    Expression otherwise = Leaf(Kind::kLiteral, Value());
    if (tokens_.Take("else")) {
      ASSIGN_OR_RETURN(otherwise, Deeper(&ExpressionParser::Conditional));
    }
    ASSIGN_OR_RETURN(value, Node(Kind::kConditional, Gather(condition, value, otherwise)));
  }
  return value;
}

Parsed ExpressionParser::Logical(std::string_view word, Kind kind, Rule operand) {
  ASSIGN_OR_RETURN(Expression left, (this->*operand)());
  while (tokens_.Take(word)) {
    ASSIGN_OR_RETURN(Expression right, (this->*operand)());
    ASSIGN_OR_RETURN(left, Node(kind, Gather(left, right)));
  }
  return left;
}

Parsed ExpressionParser::Or() { return Logical("or", Kind::kOr, &ExpressionParser::And); }
Parsed ExpressionParser::And() { return Logical("and", Kind::kAnd, &ExpressionParser::Not); }

Parsed ExpressionParser::Not() {
  if (!tokens_.Take("not")) return Comparison();
  ASSIGN_OR_RETURN(Expression operand, Deeper(&ExpressionParser::Not));
  return Node(Kind::kNot, Gather(operand));
}

std::optional<Operator> ExpressionParser::TakeOperator(Operators operators) {
  for (const auto& [spelling, op] : operators) {
    if (tokens_.Take(spelling)) return op;
  }
  return std::nullopt;
}

Parsed ExpressionParser::Comparison() {
  const auto take_operator = [&]() -> std::optional<Operator> {
    if (tokens_.At("in", 1) && tokens_.Take("not") && tokens_.Take("in")) return Operator::kNotIn;
    return TakeOperator({{"==", Operator::kEqual},
                         {"!=", Operator::kNotEqual},
                         {"<", Operator::kLess},
                         {"<=", Operator::kLessOrEqual},
                         {">", Operator::kGreater},
                         {">=", Operator::kGreaterOrEqual},
                         {"in", Operator::kIn}});
  };
  Operands operands;
  std::vector<Operator> operators;
  ASSIGN_OR_RETURN(operands.emplace_back(), Sum());
  while (const std::optional<Operator> op = take_operator()) {
    operators.push_back(*op);
    ASSIGN_OR_RETURN(operands.emplace_back(), Sum());
  }
  if (operators.empty()) return std::move(operands.front());
  ASSIGN_OR_RETURN(Expression chain, Node(Kind::kComparison, std::move(operands)));
  chain.operators = std::move(operators);
  return chain;
}

Parsed ExpressionParser::Binary(Operators operators, Rule operand) {
  ASSIGN_OR_RETURN(Expression left, (this->*operand)());
  while (const std::optional<Operator> op = TakeOperator(operators)) {
    ASSIGN_OR_RETURN(Expression right, (this->*operand)());
    ASSIGN_OR_RETURN(left, Node(Kind::kBinary, Gather(left, right)));
    left.operators.push_back(*op);
  }
  return left;
}

Parsed ExpressionParser::Sum() {
  return Binary({{"+", Operator::kAdd}, {"-", Operator::kSubtract}},
                &ExpressionParser::Concatenation);
}

Parsed ExpressionParser::Concatenation() {
  return Binary({{"~", Operator::kConcatenate}}, &ExpressionParser::Product);
}

Parsed ExpressionParser::Product() {
  return Binary({{"*", Operator::kMultiply},
                 {"/", Operator::kDivide},
                 {"//", Operator::kFloorDivide},
                 {"%", Operator::kModulo}},
                &ExpressionParser::Power);
}

Parsed ExpressionParser::Power() {
  return Binary({{"**", Operator::kPower}}, &ExpressionParser::Filtered);
}

Parsed ExpressionParser::Filtered() {
  Parsed value = Unary();
  while (value.ok()) {
    if (tokens_.Take("|")) {
      value = Filter(*std::move(value));
    } else if (tokens_.Take("is")) {
      value = Test(*std::move(value));
    } else {
      break;
    }
  }
  return value;
}

Parsed ExpressionParser::Filter(Expression subject) {
  const int line = tokens_.Peek().line;
  ASSIGN_OR_RETURN(Value name, tokens_.ExpectName());
  ASSIGN_OR_RETURN(Operands operands, WithArguments(std::move(subject)));
  ASSIGN_OR_RETURN(Expression filter, Node(Kind::kFilter, std::move(operands), std::move(name)));
  filter.line = line;
  return filter;
}

Parsed ExpressionParser::Test(Expression subject) {
  const bool negated = tokens_.Take("not");
  ASSIGN_OR_RETURN(Value name, tokens_.ExpectName());
  const bool bare = StartsBareArgument(tokens_.Peek());
  ASSIGN_OR_RETURN(Operands operands, WithArguments(std::move(subject)));
  if (bare) {
    ASSIGN_OR_RETURN(operands.emplace_back(), Postfix());
  }
  ASSIGN_OR_RETURN(Expression test, Node(Kind::kTest, std::move(operands), std::move(name)));
  if (!negated) return test;
  return Node(Kind::kNot, Gather(test));
}

Parsed ExpressionParser::Unary() {
  if (tokens_.Take("+")) return Deeper(&ExpressionParser::Unary);
  if (!tokens_.Take("-")) return Postfix();
  ASSIGN_OR_RETURN(Expression operand, Deeper(&ExpressionParser::Unary));
  return Node(Kind::kNegate, Gather(operand));
}

Parsed ExpressionParser::Postfix() {
  Parsed value = Primary();
  while (value.ok()) {
    if (tokens_.Take(".")) {
      value = Attribute(*std::move(value));
    } else if (tokens_.Take("[")) {
      value = Subscript(*std::move(value));
    } else if (tokens_.At("(")) {
      ASSIGN_OR_RETURN(Operands operands, WithArguments(*std::move(value)));
      value = Node(Kind::kCall, std::move(operands));
    } else {
      break;
    }
  }
  return value;
}

Parsed ExpressionParser::Attribute(Expression owner) {
  if (tokens_.Peek().value.is_integral()) {
    Expression index = Leaf(Kind::kLiteral, tokens_.Next().value);
    return Node(Kind::kItem, Gather(owner, index));
  }
  ASSIGN_OR_RETURN(Value name, tokens_.ExpectName());
  return Node(Kind::kAttribute, Gather(owner), std::move(name));
}

Parsed ExpressionParser::Subscript(Expression owner) {
  constexpr size_t kSliceOperands = 4;
  if (tokens_.At("]")) return tokens_.Expected("an expression");
  const Expression omitted = Leaf(Kind::kLiteral, Value::None());
  Operands operands = Gather(owner);
  do {
    operands.push_back(omitted);
    if (tokens_.At(":") || tokens_.At("]")) continue;
    ASSIGN_OR_RETURN(operands.back(), Tuple());
  } while (operands.size() < kSliceOperands && tokens_.Take(":"));
  RETURN_IF_ERROR(tokens_.Expect("]"));
  if (operands.size() == 2) return Node(Kind::kItem, std::move(operands));
  operands.resize(kSliceOperands, omitted);
  return Node(Kind::kSlice, std::move(operands));
}

absl::StatusOr<ExpressionParser::Operands> ExpressionParser::WithArguments(Expression head) {
  Operands operands = Gather(head);
  if (!tokens_.Take("(")) return operands;
  while (!tokens_.At(")")) {
    ASSIGN_OR_RETURN(operands.emplace_back(), Deeper(&ExpressionParser::Argument));
    if (!tokens_.Take(",")) break;
  }
  RETURN_IF_ERROR(tokens_.Expect(")"));
  return operands;
}

Parsed ExpressionParser::Argument() {
  Kind kind = Kind::kKeyword;
  Value name;
  if (tokens_.Take("*")) {
    kind = Kind::kSpread;
  } else if (tokens_.Take("**")) {
    kind = Kind::kSpreadDict;
  } else if (tokens_.At("=", 1)) {
    ASSIGN_OR_RETURN(name, tokens_.ExpectName());
    tokens_.Next();
  } else {
    return Conditional();
  }
  ASSIGN_OR_RETURN(Expression value, Conditional());
  return Node(kind, Gather(value), std::move(name));
}

Parsed ExpressionParser::Bracketed(Kind kind, std::string_view closer) {
  Operands items;
  while (!tokens_.At(closer)) {
    ASSIGN_OR_RETURN(items.emplace_back(), Deeper(&ExpressionParser::Conditional));
    if (kind == Kind::kDict) {
      RETURN_IF_ERROR(tokens_.Expect(":"));
      ASSIGN_OR_RETURN(items.emplace_back(), Deeper(&ExpressionParser::Conditional));
    }
    if (!tokens_.Take(",")) break;
  }
  RETURN_IF_ERROR(tokens_.Expect(closer));
  return Node(kind, std::move(items));
}

Parsed ExpressionParser::Primary() {
  if (tokens_.Peek().kind == Token::Kind::kName) {
    const std::string& name = tokens_.Next().spelling;
    const std::optional<Value> constant = ConstantNamed(name);
    return constant ? Leaf(Kind::kLiteral, *constant) : Leaf(Kind::kVariable, Value::String(name));
  }
  if (tokens_.Peek().value.is_number()) return Leaf(Kind::kLiteral, tokens_.Next().value);
  if (tokens_.Peek().value.is_string()) {
    Text adjacent;
    while (tokens_.Peek().value.is_string()) adjacent.Append(tokens_.Next().value.text());
    return Leaf(Kind::kLiteral, Value::String(std::move(adjacent)));
  }
  if (tokens_.Take("[")) return Bracketed(Kind::kList, "]");
  if (tokens_.Take("{")) return Bracketed(Kind::kDict, "}");
  if (!tokens_.Take("(")) return tokens_.Expected("an expression");
  if (tokens_.Take(")")) return Node(Kind::kTuple, {});
  ASSIGN_OR_RETURN(Expression inner, Tuple());
  RETURN_IF_ERROR(tokens_.Expect(")"));
  return inner;
}

}  // namespace sluice::jinja
