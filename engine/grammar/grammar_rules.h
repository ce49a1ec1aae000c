#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "engine/base/grammar.h"
#include "engine/base/limits.h"
#include "engine/grammar/effort.h"

namespace sluice {

struct RuleOptions {
  int tokens = 0;                         // In the vocabulary.
  std::span<const TokenId> textless_ids;  // Only a kToken takes these.
  bool leading_space = false;             // Whether to put a space before everything.
  int64_t steps = kMaxGrammarSteps;
};

// `grammar` in XGrammar's EBNF. The work that it takes is bounded.
absl::StatusOr<std::string> WriteRules(const Grammar& grammar, const RuleOptions& options);

}  // namespace sluice
