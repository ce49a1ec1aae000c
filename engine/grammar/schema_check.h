#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "engine/base/grammar.h"

namespace sluice {

// Whether a worker can enforce `grammar`, which names no token. It does the worker's translation,
// which may take up to about a second. An error starts with `field`, and names a schema's keyword
// and its path.
absl::Status CheckGrammar(const Grammar& grammar, std::string_view field);

}  // namespace sluice
