#include "engine/schedule/request_check.h"

#include "engine/base/field_checks.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

absl::Status CheckSize(const char* field, size_t size, const char* unit, size_t limit) {
  if (size <= limit) return absl::OkStatus();
  return InvalidArgument(field, " has ", size, " ", unit, ", but the limit is ", limit, ".");
}

}  // namespace

absl::Status CheckRequest(const Request& request, int vocab_size, int max_model_len) {
  RETURN_IF_ERROR(ValidateLength(std::ssize(request.prompt), request.max_tokens, max_model_len));
  if (std::ssize(request.output) > request.max_tokens) {
    return InvalidArgument("output_ids holds ", request.output.size(),
                           " tokens, but max_tokens is ", request.max_tokens, ".");
  }
  if (request.min_tokens < 0) {
    return InvalidArgument("min_tokens must be 0 or more, but is ", request.min_tokens, ".");
  }
  // The engine's thread goes through these, so a long one would slow every other sequence.
  RETURN_IF_ERROR(CheckSize("stop_token_ids", request.stop_ids.size(), "ids", kMaxStopTokenIds));
  RETURN_IF_ERROR(
      CheckSize("logit_bias", request.sampling.logit_bias.size(), "entries", kMaxLogitBiasEntries));
  RETURN_IF_ERROR(CheckSize("cache_salt", request.cache_salt.size(), "bytes", kMaxSaltBytes));

  RETURN_IF_ERROR(CheckIds("prompt", request.prompt, vocab_size));
  RETURN_IF_ERROR(CheckIds("output_ids", request.output, vocab_size));
  RETURN_IF_ERROR(CheckIds("stop_token_ids", request.stop_ids, vocab_size));
  RETURN_IF_ERROR(CheckRange("logprobs", request.logprobs, 0, kMaxTopLogprobs));
  RETURN_IF_ERROR(CheckRange("prompt_logprobs", request.prompt_logprobs, 0, kMaxTopLogprobs));
  return ValidateSamplingParams(request.sampling, vocab_size);
}

}  // namespace sluice
