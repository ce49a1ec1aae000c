#pragma once

#include <algorithm>
#include <iterator>

#include "engine/schedule/request.h"

namespace sluice::test {

// Adds an update to the sum of those before it.
inline void Accumulate(const Update& update, Update& total) {
  std::ranges::copy(update.prompt_scores, std::back_inserter(total.prompt_scores));
  std::ranges::copy(update.tokens, std::back_inserter(total.tokens));
  total.cached_tokens = update.cached_tokens;
  total.finish = update.finish;
  total.error = update.error;
}

// Tokens and scores are equal to the last bit.
inline bool SameAnswer(const Update& a, const Update& b) {
  return a.prompt_scores == b.prompt_scores && a.tokens == b.tokens && a.finish == b.finish;
}

}  // namespace sluice::test
