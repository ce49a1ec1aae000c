#include "tools/cli/conversation.h"

#include <algorithm>

#include "engine/base/status.h"
#include "tools/cli/shown_answer.h"
#include "tools/client/replies.h"

namespace sluice::cli {
namespace {

absl::Status NothingSaid() { return InvalidArgument("Nothing has been said yet."); }

}  // namespace

absl::Status Conversation::Retry() {
  if (exchanges_.empty()) return NothingSaid();
  return Ask(exchanges_.back().message, exchanges_.size() - 1);
}

absl::Status Conversation::Undo() {
  if (exchanges_.empty()) return NothingSaid();
  exchanges_.pop_back();
  return absl::OkStatus();
}

absl::Status Conversation::Ask(std::string message, size_t kept) {
  const History history = Fitting(History(exchanges_).first(kept), message);
  const size_t dropped = kept - history.size();
  Json request = fields_;
  request["messages"] = Messages(history, message);
  const Answer answer = AskAndShow(client_, std::move(request), options_, /*verbatim=*/false);

  std::string text(AnswerText(answer.first_choice()));
  if (text.empty() && !answer.status.ok()) return answer.status;
  exchanges_ = std::vector(history.begin(), history.end());
  exchanges_.push_back({std::move(message), std::move(text)});
  if (dropped > 0) {
    Aside(options_.color)
        .Dim(Message("To fit the context, the oldest ",
                     dropped == 1 ? "exchange is" : Message(dropped, " exchanges are"),
                     " forgotten.\n"));
  }
  return answer.status;
}

Json Conversation::Messages(History history, const std::string& message) const {
  Json messages = Json::array();
  if (!system_.empty()) messages.push_back(ChatMessage("system", system_));
  for (const Exchange& exchange : history) {
    messages.push_back(ChatMessage("user", exchange.message));
    messages.push_back(ChatMessage("assistant", exchange.answer));
  }
  messages.push_back(ChatMessage("user", message));
  return messages;
}

Conversation::History Conversation::Fitting(History history, const std::string& message) const {
  if (history.empty() || !client_.context()) return history;
  const auto tokens = [&] {
    Json request = {{"messages", Messages(history, message)}};
    if (const Json* variables = FindMember(fields_, "chat_template_kwargs")) {
      request["chat_template_kwargs"] = *variables;
    }
    return client_.CountTokens(std::move(request)).value_or(0);
  };
  const int64_t context = *client_.context();
  const Json& max_tokens = MemberOrNull(fields_, "max_tokens");
  int64_t room = context / 4;
  if (max_tokens.is_number() && max_tokens < room)
    room = max_tokens > 0 ? max_tokens.get<int64_t>() : 0;
  if (tokens() <= context - room) return history;
  // Going down to half leaves the cached prefix as it is for the next few turns.
  do {
    history = history.subspan(1);
  } while (!history.empty() && tokens() > context / 2);
  return history;
}

}  // namespace sluice::cli
