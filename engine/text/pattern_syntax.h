#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sluice {

// Rewrites an Oniguruma pattern, as tokenizer.json holds them, into a PCRE2 pattern that matches
// the same text. Syntax that the two read differently and that has no rewriting is refused by name.
absl::StatusOr<std::string> OnigurumaToPcre2(std::string_view pattern);

}  // namespace sluice
