#include "router/grpc/conversation.h"

#include <string>
#include <utility>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/generation/request_limits.h"

namespace sluice {
namespace {

// Null for an empty text.
absl::StatusOr<Json> JsonField(const std::string& text, const std::string& field) {
  if (text.empty()) return Json();
  absl::StatusOr<Json> json = ParseJson(text);
  if (!json.ok()) return WithContext(json.status(), field);
  return json;
}

Json MessageJson(const v1::ChatMessage& message) {
  Json json = {{"role", message.role()}};
  if (message.content_parts().empty()) json["content"] = message.content();
  for (const std::string& text : message.content_parts()) {
    json["content"].push_back({{"type", "text"}, {"text", text}});
  }
  if (message.has_name()) json["name"] = message.name();
  if (!message.tool_call_id().empty()) json["tool_call_id"] = message.tool_call_id();
  if (!message.reasoning_content().empty()) json["reasoning_content"] = message.reasoning_content();
  for (const v1::ToolCall& call : message.tool_calls()) {
    json["tool_calls"].push_back(
        {{"id", call.id()},
         {"type", "function"},
         {"function", {{"name", call.name()}, {"arguments", call.arguments()}}}});
  }
  return json;
}

absl::StatusOr<Json> ToolJson(const v1::Tool& tool, size_t index) {
  Json function = {{"name", tool.name()}};
  if (tool.has_description()) function["description"] = tool.description();
  ASSIGN_OR_RETURN(Json parameters,
                   JsonField(tool.parameters(), Message("tools[", index, "].parameters")));
  if (!parameters.is_null()) function["parameters"] = std::move(parameters);
  if (tool.has_strict()) function["strict"] = tool.strict();
  return Json{{"type", "function"}, {"function", std::move(function)}};
}

}  // namespace

absl::StatusOr<ChatInput> ConversationOf(
    const google::protobuf::RepeatedPtrField<v1::ChatMessage>& messages,
    const google::protobuf::RepeatedPtrField<v1::Tool>& tools, const v1::TemplateOptions& options) {
  RETURN_IF_ERROR(CheckCount("messages", messages.size(), "messages", kMaxMessages));
  size_t values =
      CountJsonValues(options.chat_template_kwargs()) + CountJsonValues(options.documents());
  for (const v1::Tool& tool : tools) values += CountJsonValues(tool.parameters());
  RETURN_IF_ERROR(CheckCount("The request", values, "JSON values", kMaxJsonValues));
  ChatInput chat;
  chat.messages = Json::array();
  for (const v1::ChatMessage& message : messages) {
    if (!message.content().empty() && !message.content_parts().empty()) {
      return InvalidArgument("messages[", chat.messages.size(),
                             "] has both content and content_parts. Give one.");
    }
    chat.messages.push_back(MessageJson(message));
  }
  for (const v1::Tool& tool : tools) {
    ASSIGN_OR_RETURN(Json json, ToolJson(tool, chat.tools.size()));
    chat.tools.push_back(std::move(json));
  }
  chat.continue_final_message = options.continue_final_message();
  chat.add_generation_prompt = options.has_add_generation_prompt() ? options.add_generation_prompt()
                                                                   : !chat.continue_final_message;
  ASSIGN_OR_RETURN(chat.extra_variables,
                   JsonField(options.chat_template_kwargs(), "chat_template_kwargs"));
  ASSIGN_OR_RETURN(chat.documents, JsonField(options.documents(), "documents"));
  if (!options.reasoning_effort().empty()) chat.reasoning_effort = options.reasoning_effort();
  return chat;
}

}  // namespace sluice
