#include "engine/grammar/schema_check.h"

#include "engine/base/status.h"
#include "engine/grammar/grammar_rules.h"

namespace sluice {

absl::Status CheckGrammar(const Grammar& grammar, std::string_view field) {
  return WithContext(WriteRules(grammar, {}).status(), std::string(field));
}

}  // namespace sluice
