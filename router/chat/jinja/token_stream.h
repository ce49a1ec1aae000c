#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/chat/jinja/lexer.h"

namespace sluice::jinja {

// The parsers' place in a template's tokens.
class TokenStream {
 public:
  // `tokens` must end with kEnd, which the stream then gives for ever.
  explicit TokenStream(std::span<const Token> tokens) : tokens_(tokens) {}

  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }

  const Token& Next() {
    const Token& token = Peek();
    ++position_;
    return token;
  }

  // These three look for a name or a symbol.
  bool At(std::string_view spelling, size_t ahead = 0) const {
    return Peek(ahead).spelling == spelling;
  }

  bool Take(std::string_view spelling) {
    if (!At(spelling)) return false;
    ++position_;
    return true;
  }

  absl::Status Expect(std::string_view spelling) {
    return Take(spelling) ? absl::OkStatus() : Expected(Message("'", spelling, "'"));
  }

  Result ExpectName() {
    if (Peek().kind != Token::Kind::kName) return Expected("a name");
    return Value::String(Next().spelling);
  }

  absl::Status Error(std::string_view message) const { return ErrorAtLine(Peek().line, message); }

  absl::Status Expected(std::string_view what) const {
    const Token& found = Peek();
    return Error(Message("expected ", what, " but found ",
                         found.kind == Token::Kind::kEnd ? "the end of the template"
                         : found.spelling.empty()        ? "a literal"
                                                         : Message("'", found.spelling, "'")));
  }

  absl::Status TooDeep() const {
    return Error(
        Message("nesting is deeper than the limit of ", kMaxTemplateSyntaxDepth, " levels"));
  }

  // Returns `parse()`, unless kMaxTemplateSyntaxDepth such calls are under way.
  template <typename Parse>
  auto Nested(Parse parse) -> decltype(parse()) {
    if (depth_ >= kMaxTemplateSyntaxDepth) return TooDeep();
    ++depth_;
    auto result = parse();
    --depth_;
    return result;
  }

 private:
  std::span<const Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace sluice::jinja
