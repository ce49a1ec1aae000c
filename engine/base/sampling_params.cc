#include "engine/base/sampling_params.h"

#include <cmath>

#include "engine/base/status.h"

namespace sluice {
namespace {

absl::Status Require(bool holds, const char* field, const char* rule, double value) {
  if (holds && std::isfinite(value)) return absl::OkStatus();
  return InvalidArgument(field, " must be ", rule, ", but is ", value, ".");
}

}  // namespace

absl::Status ValidateSamplingParams(const SamplingParams& params, int vocab_size) {
  const SamplingParams& p = params;
  RETURN_IF_ERROR(Require(p.temperature >= 0, "temperature", "0 or more", p.temperature));
  RETURN_IF_ERROR(Require(p.top_k >= 0, "top_k", "positive, or 0 for no limit", p.top_k));
  RETURN_IF_ERROR(Require(p.top_p >= 0 && p.top_p <= 1, "top_p", "from 0 to 1", p.top_p));
  RETURN_IF_ERROR(Require(p.min_p >= 0 && p.min_p <= 1, "min_p", "from 0 to 1", p.min_p));
  RETURN_IF_ERROR(Require(p.repetition_penalty >= 0.01F && p.repetition_penalty <= 100,
                          "repetition_penalty", "from 0.01 to 100", p.repetition_penalty));
  RETURN_IF_ERROR(Require(std::abs(p.frequency_penalty) <= 2, "frequency_penalty", "from -2 to 2",
                          p.frequency_penalty));
  RETURN_IF_ERROR(Require(std::abs(p.presence_penalty) <= 2, "presence_penalty", "from -2 to 2",
                          p.presence_penalty));
  for (const auto& [id, bias] : p.logit_bias) {
    RETURN_IF_ERROR(ValidateTokenId("logit_bias", id, vocab_size));
    RETURN_IF_ERROR(Require(std::abs(bias) <= 100, "logit_bias", "from -100 to 100", bias));
  }
  return absl::OkStatus();
}

absl::Status ValidateTokenId(const char* field, int64_t id, int vocab_size) {
  if (id >= 0 && id < vocab_size) return absl::OkStatus();
  return InvalidArgument(field, " holds token id ", id, ", but this model's ids run from 0 to ",
                         vocab_size - 1, ".");
}

absl::Status ValidateLength(int64_t prompt_tokens, int64_t max_tokens, int max_model_len) {
  if (prompt_tokens == 0) return InvalidArgument("prompt is empty; it needs at least one token.");
  if (max_tokens < 0)
    return InvalidArgument("max_tokens must be 0 or more, but is ", max_tokens, ".");
  if (max_tokens <= max_model_len - prompt_tokens) return absl::OkStatus();
  if (prompt_tokens >= max_model_len) {
    return InvalidArgument("prompt has ", prompt_tokens,
                           " tokens, but this model's maximum context", " length is ",
                           max_model_len, " tokens, the answer included. Shorten the prompt.");
  }
  return InvalidArgument("max_tokens is ", max_tokens, " and the prompt has ", prompt_tokens,
                         " tokens, but this model's maximum context length is ", max_model_len,
                         " tokens. Ask for at most ", max_model_len - prompt_tokens, ".");
}

}  // namespace sluice
