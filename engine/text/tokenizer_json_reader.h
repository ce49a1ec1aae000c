#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/base/json.h"
#include "engine/text/tokenizer_spec.h"

namespace sluice {

// Parses tokenizer.json in one pass. The entries of model.vocab and model.merges, nearly all of the
// file, go straight into `model`; the rest is returned as a tree.
absl::StatusOr<Json> ReadTokenizerJson(std::string_view text, BpeSpec& model);

}  // namespace sluice
