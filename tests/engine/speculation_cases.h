// What the tests of speculative decoding on each back end have in common.
#pragma once

#include "tests/engine/harness.h"

namespace sluice::test {

// Drafts of up to five tokens, whatever they cost: from `draft_model`, or without one by lookup.
inline EngineOptions Speculating(const std::filesystem::path& draft_model,
                                 EngineOptions options = {}) {
  options.speculative_method = draft_model.empty() ? "ngram" : "draft_model";
  options.speculative_model = draft_model;
  options.num_speculative_tokens = 5;
  options.no_speculative_backoff = true;
  return options;
}

inline EngineOptions Plain(EngineOptions options = {}) {
  options.speculative_method = "none";
  return options;
}

// A SeededRequest that is biased to the ids 10 to 12, so that any guess is right now and then.
inline Request GuessableRequest(int prompt_tokens, int max_tokens, uint64_t seed) {
  Request request = SeededRequest(prompt_tokens, max_tokens, seed);
  for (const TokenId id : {10, 11, 12}) request.sampling.logit_bias.emplace_back(id, 100);
  request.sampling.repetition_penalty = 1.01F;
  request.sampling.temperature = seed % 3 == 2 ? 0 : 1.5F;
  for (int i = 0; i < std::min(prompt_tokens, 10); ++i)
    request.prompt[i] = 10 + "0010211220"[i] - '0';
  return request;
}

}  // namespace sluice::test
