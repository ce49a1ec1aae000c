#include "tools/client/replies.h"

#include <algorithm>
#include <limits>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"

namespace sluice {

std::optional<int64_t> CountOf(const Json& value) {
  if (!value.is_number_unsigned()) return std::nullopt;
  return std::min<uint64_t>(value.get<uint64_t>(), std::numeric_limits<int32_t>::max());
}

std::string_view AnswerText(const Json& choice) {
  const std::string_view text = TextOf(choice, "text");
  return text.empty() ? TextOf(MemberOrNull(choice, "delta"), "content") : text;
}

std::string_view ReasoningText(const Json& choice) {
  const Json& delta = MemberOrNull(choice, "delta");
  const std::string_view text = TextOf(delta, "reasoning_content");
  return text.empty() ? TextOf(delta, "reasoning") : text;
}

bool CarriesOutput(const Json& choice) {
  if (!AnswerText(choice).empty() || !ReasoningText(choice).empty()) return true;
  return TextOf(MemberOrNull(choice, "delta"), "role").empty() &&
         TextOf(choice, "finish_reason").empty();
}

std::optional<TokenCounts> ReadUsage(const Json& reply) {
  const Json& usage = MemberOrNull(reply, "usage");
  const auto prompt = CountOf(MemberOrNull(usage, "prompt_tokens"));
  const auto output = CountOf(MemberOrNull(usage, "completion_tokens"));
  const Json& details = MemberOrNull(usage, "prompt_tokens_details");
  if (!prompt || !output) return std::nullopt;
  return TokenCounts{*prompt, *output, CountOf(MemberOrNull(details, "cached_tokens")).value_or(0)};
}

absl::StatusOr<std::string> FirstListedModel(std::string_view body) {
  ASSIGN_OR_RETURN(const Json reply, ParseJson(body));
  const Json& models = MemberOrNull(reply, "data");
  if (!models.is_array() || models.empty() || TextOf(models[0], "id").empty()) {
    return absl::NotFoundError("it lists no model");
  }
  return std::string(TextOf(models[0], "id"));
}

std::string DescribeError(std::string_view body) {
  constexpr size_t kMaxLength = 300;
  const Json reply = ParseJson(body).value_or(Json());
  std::string_view best = body;
  for (const std::string_view message : {TextOf(reply, "message"), TextOf(reply, "error"),
                                         TextOf(MemberOrNull(reply, "error"), "message")}) {
    if (!message.empty()) best = message;
  }
  std::string text(best.substr(0, kMaxLength));
  std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
  return text;
}

absl::Status ChunkReader::Feed(std::string_view bytes,
                               absl::FunctionRef<void(const Json&)> on_chunk) {
  ASSIGN_OR_RETURN(const std::vector<std::string> events, parser_.Feed(bytes));
  for (const std::string& data : events) {
    if (data.empty() || data == "[DONE]") continue;
    const absl::StatusOr<Json> chunk = ParseJson(data);
    if (!chunk.ok()) return absl::DataLossError("an event is not JSON: " + DescribeError(data));
    if (FindMember(*chunk, "error") != nullptr) {
      return absl::UnknownError("error event: " + DescribeError(data));
    }
    on_chunk(*chunk);
  }
  return absl::OkStatus();
}

}  // namespace sluice
