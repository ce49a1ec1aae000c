#pragma once

#include <string>
#include <string_view>

#include "engine/base/status.h"
#include "router/chat/chat_template.h"

namespace sluice::test {

// `request` has the fields of a chat request.
inline ChatInput InputOf(const Json& request) {
  return {.messages = request.value("messages", Json()),
          .tools = request.value("tools", Json()),
          .documents = request.value("documents", Json()),
          .extra_variables = request.value("chat_template_kwargs", Json()),
          .add_generation_prompt = request.value("add_generation_prompt", true),
          .continue_final_message = request.value("continue_final_message", false)};
}

// One user turn, and `variables` for the template.
inline ChatInput InputWithVariables(const Json& variables) {
  return {.messages = Json::parse(R"([{"role": "user", "content": "Hi"}])"),
          .extra_variables = variables};
}

// The user's and the assistant's by turns, each saying "Turn N.".
inline Json Turns(size_t count) {
  Json messages = Json::array();
  for (size_t i = 0; i < count; ++i) {
    Json& message = messages.emplace_back();
    message["role"] = i % 2 == 0 ? "user" : "assistant";
    message["content"] = "Turn " + std::to_string(i) + ".";
  }
  return messages;
}

// The prompt, with each plain range between « and ».
inline absl::StatusOr<std::string> RenderMarked(std::string_view source, const ChatInput& input,
                                                std::string_view config = "") {
  ASSIGN_OR_RETURN(const auto chat, ChatTemplate::Create(config, source));
  ASSIGN_OR_RETURN(MarkedText prompt, chat->Render(input));
  for (auto range = prompt.plain.rbegin(); range != prompt.plain.rend(); ++range) {
    prompt.text.insert(range->end, "»").insert(range->begin, "«");
  }
  return prompt.text;
}

// For comparing with a string: an error becomes its own description.
inline std::string OrError(const absl::StatusOr<std::string>& result) {
  return result.ok() ? *result : result.status().ToString();
}

}  // namespace sluice::test
