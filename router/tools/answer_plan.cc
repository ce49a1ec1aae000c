#include "router/tools/answer_plan.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/grammar/schema_check.h"
#include "router/tools/call_grammar.h"
#include "router/tools/grammar_parts.h"
#include "router/tools/reasoning_splitter.h"
#include "router/tools/tool_list.h"

namespace sluice {
namespace {

constexpr std::string_view kThink = "<think>";
constexpr std::string_view kThinkEnd = "</think>";

struct FormMarker {
  CallForm form;
  Marker marker;
  std::string_view spelling;
};

constexpr FormMarker kFormMarkers[] = {
    {CallForm::kLlama, Marker::kCall, "<|python_tag|>"},
    {CallForm::kHermes, Marker::kCall, "<tool_call>"},
    {CallForm::kHermes, Marker::kCallEnd, "</tool_call>"},
    {CallForm::kMistralList, Marker::kCall, "[TOOL_CALLS]"},
    {CallForm::kMistralArgs, Marker::kCall, "[TOOL_CALLS]"},
    {CallForm::kMistralArgs, Marker::kCallId, "[CALL_ID]"},
    {CallForm::kMistralArgs, Marker::kArguments, "[ARGS]"},
};

absl::Status CheckFormat(const OutputFormat& format) {
  const auto& [field, grammar] = format;
  if (grammar.kind == Grammar::Kind::kOneOf && grammar.parts.empty()) {
    return InvalidArgument(field, " must hold at least one text.");
  }
  return CheckGrammar(grammar, field);
}

absl::StatusOr<CallForm> ChooseForm(const TemplateTraits& traits, bool required) {
  if (!traits.shows_tools) {
    return InvalidArgument(
        "tools cannot be called, as the chat template does not show them to the model. Start the "
        "server with a --chat-template that does, or set tool_choice to \"none\".");
  }
  if (traits.call_form != CallForm::kNone) return traits.call_form;
  if (required) return CallForm::kPlain;
  return InvalidArgument(
      "tool_choice \"auto\", the default, is not supported for this model: its chat template "
      "writes calls in none of the Llama 3.1, Hermes and Mistral forms. Use \"required\", a "
      "function's name or \"none\".");
}

// Under "auto" without a format or a strict tool, the model is left free.
absl::Status ConstrainCalls(const std::vector<Tool>& tools, bool required, AnswerPlan& plan) {
  const bool strict = std::ranges::any_of(tools, [](const Tool& t) { return t.strict == true; });
  if (!required && !strict && !plan.grammar) return absl::OkStatus();
  ASSIGN_OR_RETURN(Grammar calls, CallsGrammar(tools, plan.shape, required));
  if (required) {
    plan.grammar = std::move(calls);
  } else if (plan.grammar) {
    plan.grammar = grammar_parts::OneOf({std::move(calls), *std::move(plan.grammar)});
    plan.shape.calls_may_follow_text = false;
  } else {
    plan.grammar = TextOrCallsGrammar(std::move(calls), plan.shape);
  }
  return absl::OkStatus();
}

ReasoningStart StartAfter(const MarkedText& prompt, bool continued) {
  const std::string_view text = prompt.text;
  const MarkedText::Range last = prompt.plain.empty() ? MarkedText::Range() : prompt.plain.back();
  if (continued && last.end == text.size() && last.begin < last.end) {
    const std::string_view begun = text.substr(last.begin);
    const size_t opening = begun.rfind(kThink);
    if (opening != begun.npos && begun.find(kThinkEnd, opening) == begun.npos) {
      return ReasoningStart::kOpen;
    }
  }
  // What the template wrote after the last message, or before the one that is continued.
  std::string_view tail = text.substr(last.end);
  if (continued && tail.empty()) tail = text.substr(0, last.begin);
  tail = tail.substr(0, tail.find_last_not_of(" \n") + 1);
  if (tail.ends_with(kThink)) return ReasoningStart::kOpen;
  const bool answering = tail.ends_with(kThinkEnd) || (continued && last.end == text.size());
  return answering ? ReasoningStart::kNever : ReasoningStart::kOptional;
}

}  // namespace

absl::StatusOr<AnswerPlan> PlanText(const AnswerOptions& options) {
  if (!options.format) return AnswerPlan();
  RETURN_IF_ERROR(CheckFormat(*options.format));
  return AnswerPlan{.grammar = options.format->grammar};
}

absl::StatusOr<AnswerPlan> PlanChat(const AnswerOptions& options, const Json& tools,
                                    const TemplateTraits& traits, const Tokenizer& tokenizer) {
  ASSIGN_OR_RETURN(AnswerPlan plan, PlanText(options));
  AnswerShape& shape = plan.shape;
  shape.reasoning_output = options.reasoning;
  ASSIGN_OR_RETURN(const std::vector<Tool> callable, CallableTools(tools, options.tool_choice));
  if (callable.empty()) return plan;

  const bool required = options.tool_choice.mode == ToolChoice::Mode::kRequired;
  ASSIGN_OR_RETURN(shape.call_form, ChooseForm(traits, required));
  for (const auto& [form, marker, spelling] : kFormMarkers) {
    if (form == shape.call_form) shape.markers.Add(marker, spelling, tokenizer);
  }
  for (const Tool& tool : callable) shape.tool_names.insert(tool.name);
  shape.parallel_calls = options.tool_choice.parallel;
  RETURN_IF_ERROR(ConstrainCalls(callable, required, plan));
  return plan;
}

void AllowReasoning(const MarkedText& prompt, bool continued, const Tokenizer& tokenizer,
                    AnswerPlan& plan) {
  using grammar_parts::Sequence;
  const ReasoningStart start = plan.shape.reasoning_start = StartAfter(prompt, continued);
  if (start == ReasoningStart::kNever) return;
  Markers& markers = plan.shape.markers;
  markers.Add(Marker::kThink, kThink, tokenizer);
  markers.Add(Marker::kThinkEnd, kThinkEnd, tokenizer);
  if (!plan.grammar) return;

  Grammar reasoning = Sequence({grammar_parts::Until(markers.GrammarOf(Marker::kThinkEnd)),
                                grammar_parts::Text(kAfterReasoning)});
  if (start == ReasoningStart::kOptional) {
    reasoning = grammar_parts::Optional(
        Sequence({markers.GrammarOf(Marker::kThink), std::move(reasoning)}));
  }
  plan.grammar = Sequence({std::move(reasoning), *std::move(plan.grammar)});
}

}  // namespace sluice
