#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "router/chat/jinja/syntax.h"

namespace sluice::jinja {

// Errors start with a line number. As in Jinja, an unknown filter or test is an error here unless
// an `if` guards it; then it is one only when rendering reaches it.
absl::StatusOr<Body> Parse(std::string_view source);

// The error for a filter or test whose `builtin` is null.
absl::Status UnknownBuiltin(const Expression& expression);

}  // namespace sluice::jinja
