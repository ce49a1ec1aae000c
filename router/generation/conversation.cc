#include "router/generation/conversation.h"

#include "absl/strings/match.h"
#include "engine/base/json_members.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/generation/request_limits.h"
#include "router/tools/history.h"

namespace sluice {
namespace {

// The template itself failed, after every field had passed its checks.
bool NamesNoField(const absl::Status& status) { return absl::StartsWith(status.message(), "the "); }

// Turns are split only after a first try, so that errors number the messages as the client does.
absl::StatusOr<MarkedText> Render(const ChatTemplate& chat_template, ChatInput& chat) {
  absl::StatusOr<MarkedText> text = chat_template.Render(chat);
  if (NamesNoField(text.status()) && chat_template.traits().needs_one_call_a_turn &&
      SplitParallelCalls(chat.messages)) {
    text = chat_template.Render(chat);
  }
  if (NamesNoField(text.status())) return WithContext(text.status(), "messages");
  return text;
}

// Calls' arguments come as strings, which are parsed for the template.
size_t CountValuesOfArguments(const Json& messages) {
  size_t values = 0;
  for (const Json& message : messages) {
    for (const Json& call : MemberOrNull(message, "tool_calls")) {
      values += CountJsonValues(TextOf(MemberOrNull(call, "function"), "arguments"));
    }
  }
  return values;
}

bool LacksSystemPrompt(const Json& messages) {
  if (!messages.is_array() || messages.empty()) return false;
  const Json* role = FindMember(messages.front(), "role");
  return role != nullptr && *role != "system" && *role != "developer";
}

}  // namespace

absl::StatusOr<const ChatTemplate*> TemplateOf(const ServedModel& model) {
  if (model.text->chat_template != nullptr) return model.text->chat_template.get();
  return InvalidArgument("messages cannot be used, as ", model.names.front(),
                         " has no chat template. Send a completion request, or start the server"
                         " with --chat-template FILE.");
}

absl::StatusOr<MarkedText> RenderConversation(const ChatTemplate& chat_template, ChatInput& chat,
                                              const std::string& default_system_prompt) {
  RETURN_IF_ERROR(CheckCount("messages", chat.messages.size(), "messages", kMaxMessages));
  RETURN_IF_ERROR(CheckCount("messages", CountValuesOfArguments(chat.messages),
                             "JSON values in its calls' arguments", kMaxJsonValues));
  RETURN_IF_ERROR(FitToTemplate(chat_template, chat));
  if (default_system_prompt.empty() || !LacksSystemPrompt(chat.messages)) {
    return Render(chat_template, chat);
  }
  chat.messages.insert(chat.messages.begin(),
                       Json{{"role", "system"}, {"content", default_system_prompt}});
  absl::StatusOr<MarkedText> text = Render(chat_template, chat);
  if (text.ok()) return text;
  // Prefer the error that numbers the messages as the client does.
  chat.messages.erase(chat.messages.begin());
  RETURN_IF_ERROR(Render(chat_template, chat).status());
  return WithContext(text.status(), "With --default-system-prompt");
}

}  // namespace sluice
