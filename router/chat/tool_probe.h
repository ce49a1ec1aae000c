#pragma once

#include <string_view>

#include "engine/base/limits.h"
#include "router/chat/chat_template.h"

namespace sluice {

inline constexpr std::string_view kProbeTool = "probe_tool";
inline constexpr std::string_view kProbeArgument = "probe-argument";

// A tool and a past call of it, to try on a template. Mistral's templates insist on ids of nine
// characters. A template is tried about ten times as it loads, so each try gets few steps.
inline ChatInput ToolProbe() {
  return {.messages = *ParseJson(R"([
    {"role": "user", "content": "Go."},
    {"role": "assistant", "tool_calls": [{"id": "probe0001", "type": "function",
      "function": {"name": "probe_tool", "arguments": {"what": "probe-argument"}}}]},
    {"role": "tool", "tool_call_id": "probe0001", "name": "probe_tool", "content": "Done."}])"),
          .tools = *ParseJson(R"([
    {"type": "function", "function": {"name": "probe_tool", "description": "Runs.",
      "parameters": {"type": "object", "required": ["what"],
        "properties": {"what": {"type": "string", "description": "What to run."}}}}}])"),
          .most_steps = kMaxTemplateSteps / 100};
}

}  // namespace sluice
