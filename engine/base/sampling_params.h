#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/base/token.h"

namespace sluice {

// How the next token is chosen. The steps run in the order of the fields.
struct SamplingParams {
  std::vector<std::pair<TokenId, float>> logit_bias;
  float repetition_penalty = 1;  // On tokens of the prompt and the output.
  float frequency_penalty = 0;   // On tokens of the output, once for each use.
  float presence_penalty = 0;    // On tokens of the output, once.
  float temperature = 1;         // 0 takes the likeliest token.
  int top_k = 0;                 // 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;
  uint32_t choice = 0;  // Choices of one request share its seed and differ in this.
};

// Errors start with the name of the field at fault.
absl::Status ValidateSamplingParams(const SamplingParams& params, int vocab_size);
absl::Status ValidateTokenId(const char* field, int64_t id, int vocab_size);

// Whether a prompt and up to `max_tokens` more fit a context of `max_model_len` tokens.
absl::Status ValidateLength(int64_t prompt_tokens, int64_t max_tokens, int max_model_len);

}  // namespace sluice
