#include "tools/bench/openai.h"

#include <algorithm>
#include <limits>

#include "absl/strings/ascii.h"
#include "engine/base/json.h"
#include "engine/base/status.h"

namespace sluice::bench {
namespace {

// JSON null if absent, so that look-ups can be chained.
const Json& Member(const Json& object, std::string_view key) {
  static const Json kNull;
  const Json* member = FindMember(object, key);
  return member == nullptr ? kNull : *member;
}

bool IsFilledString(const Json& value) {
  return value.is_string() && !value.get_ref<const std::string&>().empty();
}

// A token may have no text, so an empty chunk counts unless it only opens or closes the answer.
bool CarriesOutput(const Json& choice) {
  const Json& delta = Member(choice, "delta");
  for (const char* key : {"content", "reasoning_content", "reasoning"}) {
    if (IsFilledString(Member(delta, key))) return true;
  }
  return IsFilledString(Member(choice, "text")) ||
         (!IsFilledString(Member(delta, "role")) &&
          !IsFilledString(Member(choice, "finish_reason")));
}

std::optional<int64_t> Count(const Json& value) {
  if (!value.is_number_unsigned()) return std::nullopt;
  return std::min<uint64_t>(value.get<uint64_t>(), std::numeric_limits<int32_t>::max());
}

std::optional<Usage> ReadUsage(const Json& usage) {
  const auto prompt = Count(Member(usage, "prompt_tokens"));
  const auto output = Count(Member(usage, "completion_tokens"));
  const auto cached = Count(Member(Member(usage, "prompt_tokens_details"), "cached_tokens"));
  if (!prompt || !output) return std::nullopt;
  return Usage{*prompt, *output, cached.value_or(0)};
}

}  // namespace

absl::StatusOr<std::string> GenerationFields(int output_len, double temperature, int top_k,
                                             const std::string& extra) {
  const absl::StatusOr<Json> patch = ParseJson(extra);
  RETURN_IF_ERROR(WithContext(patch.status(), "--extra-body"));
  if (!patch->is_object()) {
    return InvalidArgument(R"(--extra-body must be a JSON object, such as {"top_p": 0.9})");
  }
  Json fields = {{"max_tokens", output_len}, {"ignore_eos", true}, {"temperature", temperature}};
  if (top_k > 0) fields["top_k"] = top_k;
  fields.merge_patch(*patch);
  return DumpJson(fields);
}

std::string RequestBody(const TargetOptions& options, int index) {
  Json body = {{"model", options.model}, {"stream", true}};
  body["stream_options"]["include_usage"] = true;
  if (options.chat) {
    body["messages"][0] = {{"role", "user"}, {"content", options.workload.WordPrompt(index)}};
  } else {
    body["prompt"] = options.workload.TokenPrompt(index);
  }
  body.update(ParseJson(options.fields).value_or(Json::object()));
  return DumpJson(body);
}

absl::StatusOr<std::string> FirstListedModel(std::string_view body) {
  ASSIGN_OR_RETURN(const Json reply, ParseJson(body));
  const Json& models = Member(reply, "data");
  if (!models.is_array() || models.empty() || !IsFilledString(Member(models[0], "id"))) {
    return absl::NotFoundError("it lists no model");
  }
  return Member(models[0], "id").get<std::string>();
}

std::string DescribeError(std::string_view body) {
  constexpr size_t kMaxLength = 300;
  const Json reply = ParseJson(body).value_or(Json());
  const Json& error = Member(reply, "error");
  std::string text(body);
  for (const Json* message : {&Member(reply, "message"), &error, &Member(error, "message")}) {
    if (IsFilledString(*message)) text = message->get<std::string>();
  }
  text.resize(std::min(text.size(), kMaxLength));
  std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
  return text;
}

absl::Status StreamReader::Feed(std::string_view bytes, Clock::time_point now) {
  ASSIGN_OR_RETURN(const std::vector<std::string> events, parser_.Feed(bytes));
  for (const std::string& data : events) RETURN_IF_ERROR(ReadEvent(data, now));
  return absl::OkStatus();
}

absl::Status StreamReader::ReadEvent(const std::string& data, Clock::time_point now) {
  if (data == "[DONE]") return absl::OkStatus();
  const absl::StatusOr<Json> event = ParseJson(data);
  if (!event.ok()) return absl::DataLossError("an event is not JSON: " + DescribeError(data));
  if (FindMember(*event, "error") != nullptr) {
    return absl::UnknownError("error event: " + DescribeError(data));
  }
  if (const auto usage = ReadUsage(Member(*event, "usage"))) record_.usage = usage;
  const Json& choices = Member(*event, "choices");
  if (!choices.is_array() || choices.empty()) return absl::OkStatus();
  if (!finished_ && CarriesOutput(choices[0])) record_.chunks.push_back(now);
  finished_ |= IsFilledString(Member(choices[0], "finish_reason"));
  return absl::OkStatus();
}

}  // namespace sluice::bench
