#pragma once

#include <cstdint>
#include <vector>

namespace sluice {

using TokenId = int32_t;

// The most alternatives that a request may ask for at one position.
inline constexpr int kMaxTopLogprobs = 20;

struct TokenLogprob {
  TokenId id = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

// A token at one position. Log-probabilities are the model's own, before bias, penalties and
// temperature, and are filled in only on request.
struct ScoredToken {
  TokenId id = 0;
  float logprob = 0;
  std::vector<TokenLogprob> top;  // Likeliest first; ties by id.

  bool operator==(const ScoredToken&) const = default;
};

}  // namespace sluice
