#pragma once

#include <cstddef>
#include <ctime>

#include "absl/status/statusor.h"
#include "router/chat/jinja/syntax.h"
#include "router/chat/jinja/text.h"

namespace sluice::jinja {

// Runs a parsed template as the Jinja environment of transformers does. `now` is the time for
// strftime_now. Thread-safe.
//
// FailedPrecondition, with the template's own message, if it calls raise_exception. Every other
// error is InvalidArgument and starts with a line number.
absl::StatusOr<Text> Render(const Body& body, Dict variables, std::time_t now, size_t most_steps);

}  // namespace sluice::jinja
