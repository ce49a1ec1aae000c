#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "router/chat/jinja/value.h"

namespace sluice::jinja {

struct Token {
  enum class Kind {
    kText,     // What lies between tags.
    kName,     // Keywords too.
    kSymbol,   // Operators, brackets and the four delimiters "{{", "}}", "{%" and "%}".
    kLiteral,  // A string or a number.
    kEnd,
  };

  Kind kind = Kind::kEnd;
  int line = 0;
  std::string spelling;  // Of a name or a symbol.
  Value value;           // Of text or a literal.
};

// Applies white-space control, with trim_blocks and lstrip_blocks on, and resolves comments and
// raw blocks. The last token is kEnd.
absl::StatusOr<std::vector<Token>> Lex(std::string_view source);

// InvalidArgument: "line 3: `message`".
absl::Status ErrorAtLine(int line, std::string_view message);

}  // namespace sluice::jinja
