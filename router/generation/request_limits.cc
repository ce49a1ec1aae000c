#include "router/generation/request_limits.h"

#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "engine/base/field_checks.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

absl::Status CheckChoiceCount(const GenerationRequest& request) {
  RETURN_IF_ERROR(CheckRange("n", request.n, 1, kMaxChoicesPerPrompt));
  const auto* prompts = std::get_if<std::vector<Prompt>>(&request.prompt.input);
  if (prompts == nullptr) return absl::OkStatus();
  if (prompts->empty()) return InvalidArgument("prompt is empty; it needs at least one token.");
  if (prompts->size() * request.n <= kMaxChoicesPerRequest) return absl::OkStatus();
  return InvalidArgument("prompt holds ", prompts->size(), " prompts and n is ", request.n,
                         ", but a request may have at most ", kMaxChoicesPerRequest,
                         " choices. Send several requests.");
}

size_t BytesOf(const std::vector<std::string>& stops) {
  size_t bytes = 0;
  for (const std::string& stop : stops) bytes += stop.size();
  return bytes;
}

absl::Status CheckStops(const std::vector<std::string>& stops) {
  const size_t bytes = BytesOf(stops);
  if (stops.size() <= kMaxStopStrings && bytes <= kMaxStopBytes) return absl::OkStatus();
  return InvalidArgument("stop holds ", stops.size(), " strings of ", bytes,
                         " bytes in all, but the limits are ", kMaxStopStrings, " strings and ",
                         kMaxStopBytes, " bytes.");
}

size_t BytesOf(const Grammar& grammar) {
  constexpr size_t kBytesOfAPart = 64;
  size_t bytes = grammar.text.size();
  for (const Grammar& part : grammar.parts) bytes += kBytesOfAPart + BytesOf(part);
  return bytes;
}

absl::Status CheckTotal(std::string_view field, size_t total, std::string_view unit, size_t limit) {
  if (total <= limit) return absl::OkStatus();
  return InvalidArgument(field, " comes to ", total, " ", unit,
                         " when counted for each choice, but the limit is ", limit,
                         ". Send fewer prompts at once, or lower n.");
}

}  // namespace

absl::Status CheckCount(std::string_view field, size_t count, std::string_view unit, size_t limit) {
  if (count <= limit) return absl::OkStatus();
  return InvalidArgument(field, " holds ", count, " ", unit, ", but the limit is ", limit, ".");
}

// One value, and one more after each comma and in each container that has any.
size_t CountJsonValues(std::string_view json) {
  size_t count = json.empty() ? 0 : 1;
  bool just_opened = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (absl::ascii_isspace(c)) continue;
    if (c == ',' || (just_opened && c != ']' && c != '}')) ++count;
    just_opened = c == '[' || c == '{';
    if (c != '"') continue;
    for (++at; at < json.size() && json[at] != '"';) at += json[at] == '\\' ? 2 : 1;
  }
  return count;
}

absl::Status CheckSizes(const GenerationRequest& request) {
  RETURN_IF_ERROR(CheckChoiceCount(request));
  RETURN_IF_ERROR(CheckStops(request.stop));
  RETURN_IF_ERROR(
      CheckCount("stop_token_ids", request.stop_token_ids.size(), "ids", kMaxStopTokenIds));
  RETURN_IF_ERROR(
      CheckCount("logit_bias", request.logit_bias.size(), "entries", kMaxLogitBiasEntries));
  return CheckCount("cache_salt", request.cache_salt.size(), "bytes", kMaxSaltBytes);
}

size_t BytesOfChoice(const ValidRequest& request, int index) {
  return request.prompts[index / request.n].ids.size() * sizeof(TokenId) +
         request.sampling.logit_bias.size() * (sizeof(TokenId) + sizeof(float)) +
         BytesOf(request.stop) + (request.answer.grammar ? BytesOf(*request.answer.grammar) : 0);
}

absl::Status CheckSizesOfChoices(const ValidRequest& request) {
  size_t tokens = 0;
  for (const ValidPrompt& prompt : request.prompts) tokens += prompt.ids.size() * request.n;
  RETURN_IF_ERROR(CheckTotal("prompt", tokens, "tokens", kMaxPromptTokensOfChoices));
  if (request.echo && request.logprobs) {
    RETURN_IF_ERROR(CheckTotal("echo", tokens * (1 + *request.logprobs), "log-probabilities",
                               kMaxEchoedLogprobs));
  }
  const size_t choices = request.choice_count();
  RETURN_IF_ERROR(CheckTotal("logit_bias", request.sampling.logit_bias.size() * choices, "entries",
                             kMaxLogitBiasEntriesOfChoices));
  RETURN_IF_ERROR(
      CheckTotal("stop", BytesOf(request.stop) * choices, "bytes", kMaxStopBytesOfChoices));
  if (!request.answer.grammar) return absl::OkStatus();
  return CheckTotal("The grammar of the output format and tools",
                    BytesOf(*request.answer.grammar) * choices, "bytes", kMaxGrammarBytesOfChoices);
}

}  // namespace sluice
