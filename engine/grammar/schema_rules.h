#pragma once

#include "absl/status/statusor.h"
#include "engine/base/json.h"
#include "engine/grammar/rule_set.h"

namespace sluice {

// Adds rules that derive only JSON values that `schema` accepts, though not all of them:
// docs/structured-output.md lists what is left out. Refuses what it cannot make sure of.
absl::StatusOr<Symbol> AddJsonSchema(const Json& schema, RuleSet& rules);

}  // namespace sluice
