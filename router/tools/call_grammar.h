// Grammars for the calls that CallParser reads.
#pragma once

#include <chrono>
#include <span>

#include "absl/status/statusor.h"
#include "engine/base/grammar.h"
#include "engine/base/limits.h"
#include "router/tools/answer_shape.h"
#include "router/tools/tool_list.h"

namespace sluice {

// One call of any of `tools`, or more where `shape` allows them. A strict tool's arguments follow
// its schema, and under `required` so do any other's. A schema that cannot be enforced is an error,
// unless its tool is expressly not strict.
absl::StatusOr<Grammar> CallsGrammar(std::span<const Tool> tools, const AnswerShape& shape,
                                     bool required,
                                     std::chrono::milliseconds longest_checks = kLongestToolChecks);

// Any text in which no call begins, and then `calls` or nothing.
Grammar TextOrCallsGrammar(Grammar calls, const AnswerShape& shape);

}  // namespace sluice
