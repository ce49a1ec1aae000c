#include "router/chat/jinja/parser.h"

#include <algorithm>
#include <initializer_list>

#include "router/chat/jinja/expression_parser.h"
#include "router/chat/jinja/token_stream.h"

namespace sluice::jinja {
namespace {

using Kind = Expression::Kind;
using Action = decltype(Statement::action);
using Words = std::initializer_list<std::string_view>;

// What surrounds a body.
struct Place {
  bool in_loop = false;
  bool guarded = false;  // Directly inside an `if`.
};

absl::Status CheckBuiltinsExist(const Expression& expression) {
  if (expression.kind == Kind::kConditional) return absl::OkStatus();
  if ((expression.kind == Kind::kFilter || expression.kind == Kind::kTest) &&
      expression.builtin == nullptr) {
    return WithContext(UnknownBuiltin(expression), Message("line ", expression.line));
  }
  for (const Expression& operand : expression.operands)
    RETURN_IF_ERROR(CheckBuiltinsExist(operand));
  return absl::OkStatus();
}

class Parser {
 public:
  explicit Parser(std::span<const Token> tokens) : tokens_(tokens), expressions_(tokens_) {}

  // Reads up to the name in a tag that is among `enders`, or without any to the template's end.
  absl::StatusOr<Body> Statements(Words enders) {
    Body body;
    while (tokens_.Peek().kind != Token::Kind::kEnd) {
      if (tokens_.At("{%") && std::ranges::count(enders, tokens_.Peek(1).spelling) > 0) {
        tokens_.Next();
        return body;
      }
      const int line = tokens_.Peek().line;
      ASSIGN_OR_RETURN(Action action, NextAction());
      body.push_back({line, std::move(action)});
    }
    if (enders.size() > 0) return tokens_.Expected(Message("'", *std::rbegin(enders), "'"));
    return body;
  }

 private:
  absl::StatusOr<Action> NextAction() {
    if (tokens_.Peek().kind == Token::Kind::kText) {
      return Output{expressions_.Leaf(Kind::kLiteral, tokens_.Next().value)};
    }
    if (tokens_.Take("{{")) {
      ASSIGN_OR_RETURN(Expression value, Checked(expressions_.Tuple()));
      RETURN_IF_ERROR(tokens_.Expect("}}"));
      return Output{std::move(value)};
    }
    RETURN_IF_ERROR(tokens_.Expect("{%"));
    ASSIGN_OR_RETURN(Action action, tokens_.Nested([&] { return Tag(); }));
    RETURN_IF_ERROR(tokens_.Expect("%}"));
    return action;
  }

  // Each of these stops before the "%}" of its last tag.
  absl::StatusOr<Action> Tag() {
    if (tokens_.Take("if")) return IfTag();
    if (tokens_.Take("for")) return ForTag();
    if (tokens_.Take("set")) return SetTag();
    if (tokens_.Take("filter")) return FilterTag();
    if (tokens_.Take("macro")) return MacroTag();
    if (tokens_.Take("call")) return CallTag();
    if (tokens_.Take("with")) return WithTag();
    if (tokens_.Take("generation")) return GenerationTag();
    if (tokens_.At("break") || tokens_.At("continue")) return JumpTag();
    ASSIGN_OR_RETURN(const Value name, tokens_.ExpectName());
    return tokens_.Error(Message("unknown or misplaced tag '", name.bytes(), "'"));
  }

  absl::StatusOr<Action> IfTag() {
    const Place inside{.in_loop = place_.in_loop, .guarded = true};
    If statement;
    do {
      If::Branch& branch = statement.branches.emplace_back();
      ASSIGN_OR_RETURN(branch.condition, expressions_.Tuple(&ExpressionParser::Or));
      ASSIGN_OR_RETURN(branch.body, Block(inside, {"elif", "else", "endif"}));
    } while (tokens_.Take("elif"));
    if (tokens_.Take("else")) {
      ASSIGN_OR_RETURN(statement.otherwise, Block(inside, {"endif"}));
    }
    tokens_.Next();
    return statement;
  }

  absl::StatusOr<Action> ForTag() {
    For statement;
    ASSIGN_OR_RETURN(statement.target, expressions_.Tuple(&ExpressionParser::Target));
    RETURN_IF_ERROR(tokens_.Expect("in"));
    ASSIGN_OR_RETURN(statement.sequence, Checked(expressions_.Tuple(&ExpressionParser::Or)));
    if (tokens_.Take("if")) {
      ASSIGN_OR_RETURN(statement.condition, Checked(expressions_.Conditional()));
    }
    if (tokens_.At("recursive")) {
      return tokens_.Error("recursive loops are not supported; use a macro that calls itself");
    }
    ASSIGN_OR_RETURN(statement.body, Block({.in_loop = true}, {"else", "endfor"}));
    if (tokens_.Take("else")) {
      ASSIGN_OR_RETURN(statement.otherwise, Block({.in_loop = place_.in_loop}, {"endfor"}));
    }
    tokens_.Next();
    return statement;
  }

  absl::StatusOr<Action> JumpTag() {
    const std::string& word = tokens_.Next().spelling;
    if (!place_.in_loop) return tokens_.Error(Message("'", word, "' is outside a loop"));
    return word == "break" ? Flow::kBreak : Flow::kContinue;
  }

  absl::StatusOr<Action> SetTag() {
    ASSIGN_OR_RETURN(Expression target, expressions_.Tuple(&ExpressionParser::Target));
    if (!tokens_.Take("=")) return CaptureBlock({std::move(target), CapturedText()}, "endset");
    ASSIGN_OR_RETURN(Expression value, Checked(expressions_.Tuple()));
    return Assignment{std::move(target), std::move(value)};
  }

  absl::StatusOr<Action> FilterTag() {
    ASSIGN_OR_RETURN(Expression value, expressions_.Filter(CapturedText()));
    return CaptureBlock({std::nullopt, std::move(value)}, "endfilter");
  }

  Expression CapturedText() const {
    return expressions_.Leaf(Kind::kVariable, Value::String(kCapturedText));
  }

  absl::StatusOr<Action> CaptureBlock(Capture capture, std::string_view ender) {
    while (tokens_.Take("|")) {
      ASSIGN_OR_RETURN(capture.value, expressions_.Filter(std::move(capture.value)));
    }
    RETURN_IF_ERROR(CheckBuiltinsExist(capture.value));
    ASSIGN_OR_RETURN(capture.body, ClosedBlock({.in_loop = place_.in_loop}, ender));
    return capture;
  }

  absl::StatusOr<Action> MacroTag() {
    Macro macro;
    ASSIGN_OR_RETURN(macro.name, tokens_.ExpectName());
    RETURN_IF_ERROR(Parameters(macro));
    RETURN_IF_ERROR(MacroBody(macro, "endmacro"));
    return macro;
  }

  absl::StatusOr<Action> CallTag() {
    CallBlock block{.caller = {.name = Value::String("caller")}};
    if (tokens_.At("(")) RETURN_IF_ERROR(Parameters(block.caller));
    ASSIGN_OR_RETURN(block.call, Checked(expressions_.Conditional()));
    if (block.call.kind != Kind::kCall) return tokens_.Expected("a call");
    RETURN_IF_ERROR(MacroBody(block.caller, "endcall"));
    return block;
  }

  absl::Status Parameters(Macro& macro) {
    RETURN_IF_ERROR(tokens_.Expect("("));
    while (!tokens_.Take(")")) {
      if (!macro.parameters.empty()) RETURN_IF_ERROR(tokens_.Expect(","));
      Macro::Parameter& parameter = macro.parameters.emplace_back();
      ASSIGN_OR_RETURN(parameter.name, tokens_.ExpectName());
      if (!tokens_.Take("=")) continue;
      ASSIGN_OR_RETURN(parameter.fallback, Checked(expressions_.Conditional()));
    }
    return absl::OkStatus();
  }

  absl::Status MacroBody(Macro& macro, std::string_view ender) {
    const Token* first = &tokens_.Peek();
    ASSIGN_OR_RETURN(macro.body, ClosedBlock({}, ender));
    for (const Token& token : std::span(first, &tokens_.Peek())) {
      macro.takes_varargs |= token.spelling == "varargs";
      macro.takes_kwargs |= token.spelling == "kwargs";
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Action> WithTag() {
    Scoped block;
    while (!tokens_.At("%}")) {
      if (!block.assignments.empty()) RETURN_IF_ERROR(tokens_.Expect(","));
      Assignment& assignment = block.assignments.emplace_back();
      ASSIGN_OR_RETURN(assignment.target, expressions_.Target());
      RETURN_IF_ERROR(tokens_.Expect("="));
      ASSIGN_OR_RETURN(assignment.value, Checked(expressions_.Conditional()));
    }
    ASSIGN_OR_RETURN(block.body, ClosedBlock({.in_loop = place_.in_loop}, "endwith"));
    return block;
  }

  absl::StatusOr<Action> GenerationTag() {
    ASSIGN_OR_RETURN(Body body, ClosedBlock({}, "endgeneration"));
    return Scoped{.body = std::move(body)};
  }

  // The end of the present tag and the body after it.
  absl::StatusOr<Body> Block(Place place, Words enders) {
    tokens_.Take(":");
    RETURN_IF_ERROR(tokens_.Expect("%}"));
    const Place outer = std::exchange(place_, place);
    absl::StatusOr<Body> body = Statements(enders);
    place_ = outer;
    return body;
  }

  absl::StatusOr<Body> ClosedBlock(Place place, std::string_view ender) {
    ASSIGN_OR_RETURN(Body body, Block(place, {ender}));
    tokens_.Next();
    return body;
  }

  ExpressionParser::Parsed Checked(ExpressionParser::Parsed parsed) const {
    if (parsed.ok() && !place_.guarded) RETURN_IF_ERROR(CheckBuiltinsExist(*parsed));
    return parsed;
  }

  TokenStream tokens_;
  ExpressionParser expressions_;
  Place place_;
};

}  // namespace

absl::StatusOr<Body> Parse(std::string_view source) {
  ASSIGN_OR_RETURN(const std::vector<Token> tokens, Lex(source));
  return Parser(tokens).Statements({});
}

absl::Status UnknownBuiltin(const Expression& expression) {
  return InvalidArgument("unknown ", expression.kind == Kind::kFilter ? "filter" : "test", " '",
                         expression.name(), "'");
}

}  // namespace sluice::jinja
