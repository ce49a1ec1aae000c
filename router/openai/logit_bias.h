// Reads logit_bias in OpenAI's form, an object, and in llama.cpp's, a list of pairs.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/json.h"
#include "engine/base/token.h"

namespace sluice {

inline constexpr double kStrongestBias = 100;

struct BiasEntry {
  std::variant<TokenId, std::string> tokens;
  std::optional<double> amount;  // Empty for `false`, which bans them. It fits a float.
};

// `given` may be null.
absl::StatusOr<std::vector<BiasEntry>> ReadLogitBias(const Json* given);

}  // namespace sluice
