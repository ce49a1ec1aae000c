#include "tools/cli/answer.h"

#include <algorithm>

#include "engine/base/status.h"
#include "tools/client/replies.h"

namespace sluice::cli {
namespace {

// Members and calls are searched one by one, so a server must not be able to send any number.
constexpr size_t kMaxJoinedItems = 4096;

absl::Status Join(const Json& part, Json& whole);

bool ComesInPieces(std::string_view key) {
  return key == "text" || key == "content" || key == "reasoning_content" || key == "reasoning" ||
         key == "arguments";
}

absl::Status CheckSize(const Json& joined, const char* items) {
  if (joined.size() <= kMaxJoinedItems) return absl::OkStatus();
  return absl::DataLossError(Message("the answer has more than ", kMaxJoinedItems, " ", items));
}

absl::Status JoinToolCall(const Json& part, Json& calls) {
  const Json& index = MemberOrNull(part, "index");
  const auto same = std::find_if(calls.begin(), calls.end(), [&](const Json& call) {
    return MemberOrNull(call, "index") == index;
  });
  RETURN_IF_ERROR(Join(part, same == calls.end() ? calls.emplace_back() : *same));
  return CheckSize(calls, "tool calls");
}

absl::Status JoinList(std::string_view key, const Json& items, Json& list) {
  if (!list.is_array()) list = Json::array();
  for (const Json& item : items) {
    if (key == "tool_calls") {
      RETURN_IF_ERROR(JoinToolCall(item, list));
    } else {
      list.push_back(item);
    }
  }
  return absl::OkStatus();
}

absl::Status Join(const Json& part, Json& whole) {
  if (!whole.is_object()) whole = Json::object();
  if (!part.is_object()) return absl::OkStatus();
  for (const auto& [key, value] : part.items()) {
    if (value.is_null()) continue;
    Json& target = whole[key];
    RETURN_IF_ERROR(CheckSize(whole, "fields in one object"));
    if (value.is_object()) {
      RETURN_IF_ERROR(Join(value, target));
    } else if (value.is_array()) {
      RETURN_IF_ERROR(JoinList(key, value, target));
    } else if (value.is_string() && target.is_string() && ComesInPieces(key)) {
      target.get_ref<std::string&>() += value.get_ref<const std::string&>();
    } else {
      target = value;
    }
  }
  return absl::OkStatus();
}

Json Flattened(const Json& choice) {
  Json result = {{"text", AnswerText(choice)}};
  if (!ReasoningText(choice).empty()) result["reasoning_content"] = ReasoningText(choice);
  const Json& calls = MemberOrNull(MemberOrNull(choice, "delta"), "tool_calls");
  if (calls.is_array()) {
    for (const Json& call : calls) result["tool_calls"].emplace_back(call).erase("index");
  }
  for (const auto& [key, value] : choice.items()) {
    // A line of results has its own index and id.
    if (key != "index" && key != "id" && key != "delta" && key != "text") result[key] = value;
  }
  return result;
}

}  // namespace

void Answer::Add(const Json& chunk, Clock::time_point now) {
  if (const std::optional<TokenCounts> counts = ReadUsage(chunk)) usage = counts;
  const Json& parts = MemberOrNull(chunk, "choices");
  if (!parts.is_array()) return;
  for (const Json& part : parts) {
    if (!status.ok()) return;
    if (!first_output && CarriesOutput(part)) first_output = now;
    status = Join(part, choices[CountOf(MemberOrNull(part, "index")).value_or(0)]);
  }
}

bool Answer::finished() const {
  return !choices.empty() && std::ranges::none_of(choices, [](const auto& entry) {
    return TextOf(entry.second, "finish_reason").empty();
  });
}

const Json& Answer::first_choice() const {
  static const Json kNull;
  return choices.contains(0) ? choices.at(0) : kNull;
}

Json Answer::ToJson() const {
  Json result = Json::object();
  for (const auto& [index, choice] : choices) {
    (choices.size() == 1 ? result : result["choices"].emplace_back()) = Flattened(choice);
  }
  if (usage) {
    result["usage"] = {{"prompt_tokens", usage->prompt_tokens},
                       {"completion_tokens", usage->output_tokens}};
  }
  return result;
}

}  // namespace sluice::cli
