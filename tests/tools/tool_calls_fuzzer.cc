// An input's first byte picks the shape of an answer. The rest is a model's output, and if it is a
// JSON object also a request's tools and messages.

#include <algorithm>
#include <array>
#include <iterator>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "engine/base/check.h"
#include "engine/base/files.h"
#include "engine/text/synthetic_vocabulary.h"
#include "engine/text/utf8.h"
#include "router/tools/answer_parser.h"
#include "router/tools/answer_plan.h"
#include "router/tools/history.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/test_files.h"

namespace sluice::fuzz {
namespace {

constexpr int kVocabSize = 300;
constexpr const char* kSpellings[] = {"<think>",   "</think>", "<tool_call>",  "</tool_call>",
                                      "[CALL_ID]", "[ARGS]",   "[TOOL_CALLS]", "<|python_tag|>"};
constexpr CallForm kForms[] = {CallForm::kLlama, CallForm::kHermes, CallForm::kMistralList,
                               CallForm::kMistralArgs};
constexpr char kProse[] = "~";  // Is in no marker, key or tool's name.

// The bits of the first byte, above the two for the form.
enum Setting {
  kTokens = 4,
  kOneCall = 8,
  kThinks = 16,
  kOpened = 32,
  kInContent = 64,
  kNoText = 128
};

std::shared_ptr<const Tokenizer> NewTokenizer(bool special_markers) {
  Json json = Json::parse(SyntheticTokenizerJson(kVocabSize, {}));
  Json& added = json["added_tokens"];
  for (int i = 0; special_markers && i < std::ssize(kSpellings); ++i) {
    added.push_back(Json(added[0]));
    added.back()["id"] = kVocabSize + i;
    added.back()["content"] = kSpellings[i];
  }
  return Tokenizer::FromJson(DumpJson(json)).value();
}

const Tokenizer& TokenizerFor(int settings) {
  static const std::array tokenizers = {NewTokenizer(false), NewTokenizer(true)};
  return *tokenizers[(settings & kTokens) != 0 ? 1 : 0];
}

const ChatTemplate& TemplateFor(int settings) {
  const auto load = [](const std::string& name) {
    const auto source = ReadFile(test::FixturePath("templates/" + name + ".jinja"));
    return ChatTemplate::Create("", source.value()).value();
  };
  static const std::array templates = {load("llama"), load("hermes"), load("mistral_list"),
                                       load("mistral_args")};
  return *templates[settings % 4];
}

AnswerShape ShapeFor(int settings) {
  static const Json tools = Json::parse(R"([{"function":{"name":"f"}},{"function":{"name":"g"}}])");
  const Tokenizer& tokenizer = TokenizerFor(settings);
  AnswerOptions options = {.tool_choice = {.parallel = (settings & kOneCall) == 0}};
  if ((settings & kInContent) != 0) options.reasoning = ReasoningOutput::kInContent;
  const TemplateTraits traits = {.shows_tools = true, .call_form = kForms[settings % 4]};
  AnswerPlan plan = PlanChat(options, tools, traits, tokenizer).value();
  if ((settings & kThinks) != 0) {
    AllowReasoning({.text = (settings & kOpened) != 0 ? "<think>" : ""}, false, tokenizer, plan);
  } else if ((settings & kOpened) != 0 && traits.call_form == CallForm::kLlama) {
    plan.shape.call_form = CallForm::kPlain;
  }
  plan.shape.calls_may_follow_text = (settings & kNoText) == 0;
  return plan.shape;
}

// As the router gives it to the parser: a marker that is a special token has its stand-in.
std::string WithStandIns(std::string text, const AnswerShape& shape) {
  for (int i = 0; i < std::ssize(kSpellings); ++i) {
    if (const std::optional<char> stand_in = shape.markers.StandInFor(kVocabSize + i)) {
      text = absl::StrReplaceAll(text, {{kSpellings[i], std::string{*stand_in}}});
    }
  }
  return text;
}

struct Answer {
  std::string reasoning;
  std::string text;
  std::vector<ToolCall> calls;
  bool sound = false;
  bool ended = false;

  bool operator==(const Answer&) const = default;
};

// In pieces of about `piece_bytes`, which are whole characters.
Answer Parse(const AnswerShape& shape, std::string_view output, size_t piece_bytes) {
  AnswerParser parser(shape, /*seed=*/0, /*choice=*/0);
  Answer answer;
  const auto add = [&](const AnswerPart& part) {
    SLUICE_CHECK(IsValidUtf8(part.reasoning) && IsValidUtf8(part.text));
    answer.reasoning += part.reasoning;
    answer.text += part.text;
    for (const ToolCall& call : part.calls) {
      const bool first = call.index == std::ssize(answer.calls);
      SLUICE_CHECK(first ? shape.tool_names.contains(call.name) && !call.id.empty()
                         : call.index + 1 == std::ssize(answer.calls) && call.id.empty());
      SLUICE_CHECK(IsValidUtf8(call.arguments));
      AppendCall(call, answer.calls);
    }
  };
  while (!output.empty()) {
    size_t size = std::min(piece_bytes, output.size());
    while (size < output.size() && IsUtf8Continuation(output[size])) ++size;
    add(parser.Push(output.substr(0, size)));
    output.remove_prefix(size);
  }
  add(parser.Flush());
  answer.sound = parser.MadeSoundCalls();
  answer.ended = parser.ended();
  return answer;
}

void CheckOutput(const AnswerShape& shape, const std::string& text) {
  const std::string output = WithStandIns(text, shape);
  const Answer answer = Parse(shape, output, output.size());
  SLUICE_CHECK(Parse(shape, output, 1) == answer);
  SLUICE_CHECK(Parse(shape, output, 2 + output.size() % 11) == answer);
  SLUICE_CHECK(shape.parallel_calls ? !answer.ended : answer.calls.size() <= 1);

  std::string kept = answer.reasoning + answer.text;
  for (const ToolCall& call : answer.calls) {
    SLUICE_CHECK(call.arguments.starts_with('{'));
    SLUICE_CHECK(!answer.sound || Json::accept(call.arguments));
    kept += call.arguments;
  }
  const bool keeps_markers = shape.reasoning_start == ReasoningStart::kNever ||
                             shape.reasoning_output == ReasoningOutput::kInContent;
  if (answer.calls.empty() && keeps_markers) SLUICE_CHECK(answer.text == text);

  // A call's id and type are dropped, and escapes are decoded.
  const auto has = [&](const char* piece) { return absl::StrContains(text, piece); };
  if (answer.ended || has("\"id\"") || has("\"type\"") || has("[CALL_ID]") || has("\\u")) return;
  SLUICE_CHECK(std::ranges::count(kept, kProse[0]) == std::ranges::count(text, kProse[0]));
}

// Whatever a string of the arguments holds, they come out as they were written.
void CheckAsArgument(const AnswerShape& shape, const std::string& text) {
  const std::string arguments = DumpJson({{"a", text}});
  const std::string object = absl::StrCat(R"({"name": "g", "arguments": )", arguments, "}");
  std::string output = object;
  if (shape.call_form == CallForm::kHermes) output = "<tool_call>\n" + object + "\n</tool_call>";
  if (shape.call_form == CallForm::kMistralList) output = "[TOOL_CALLS] [" + object + "]";
  if (shape.call_form == CallForm::kMistralArgs) output = "[TOOL_CALLS]g[ARGS]" + arguments;
  if (shape.reasoning_start == ReasoningStart::kOpen) output.insert(0, "</think>");
  if (shape.reasoning_output == ReasoningOutput::kInContent && output.starts_with("</")) return;
  const Answer answer = Parse(shape, WithStandIns(output, shape), 1);
  SLUICE_CHECK(answer.sound && answer.calls.size() == 1 && answer.text.empty());
  SLUICE_CHECK(answer.calls[0].name == "g" && answer.calls[0].arguments == arguments);
}

size_t CallsIn(const Json& message) {
  const Json* calls = FindMember(message, "tool_calls");
  return calls != nullptr && calls->is_array() ? calls->size() : 0;
}

// Each call, and each message without one.
size_t CountItems(const Json& messages) {
  size_t items = 0;
  for (const Json& message : messages) items += std::max<size_t>(CallsIn(message), 1);
  return items;
}

void CheckRequest(Json request, int settings) {
  const ChatTemplate& chat_template = TemplateFor(settings);
  ChatInput chat = {.messages = request["messages"], .tools = request["tools"]};
  AnswerOptions options;
  if ((settings & kNoText) != 0) options.tool_choice.mode = ToolChoice::Mode::kRequired;
  const auto plan = PlanChat(options, chat.tools, chat_template.traits(), TokenizerFor(settings));
  SLUICE_CHECK(plan.ok() ? plan->shape.tool_names.size() == chat.tools.size()
                         : absl::StartsWith(plan.status().message(), "tool"));

  if (const absl::Status status = FitToTemplate(chat_template, chat); !status.ok()) {
    return SLUICE_CHECK(absl::StartsWith(status.message(), "messages["));
  }
  ChatInput again = chat;
  SLUICE_CHECK(FitToTemplate(chat_template, again).ok());
  SLUICE_CHECK(again.messages == chat.messages && again.tools == chat.tools);
  if (!SplitParallelCalls(chat.messages)) return;
  SLUICE_CHECK(CountItems(chat.messages) == CountItems(request["messages"]));
}

}  // namespace

std::vector<std::string> Seeds() {
  const std::string outputs[] = {
      R"({"type": "function", "name": "f", "parameters": {"a": "~}"}}; {"parameters": {}, "name": "g"} ~)",
      R"(~ <tool_call>{"name": "f", "arguments": {"é": [1]}}</tool_call> <tool_call>{"name": "g"}~)",
      R"(~[TOOL_CALLS][{"name": "f", "arguments": "{\"~\": 1}"}, {"name": "g"}] ~)",
      R"([TOOL_CALLS]f[ARGS]{"a": "~"} ~ [TOOL_CALLS]g[ARGS]{})"};
  const std::string request = R"({"tools": [{"type": "function", "function": {"name": "f",
"strict": true, "parameters": {"properties": {"a": {"type": ["boolean", "null"]}}}}}],
"messages": [{"role": "user", "content": "~"}, {"role": "assistant", "tool_calls": [
{"id": "call_1", "function": {"arguments": "{}", "name": "f"}}, {"function": {"name": "f"}}]},
{"role": "ipython", "content": "1"}, {"role": "tool", "tool_call_id": "call_1"}]})";
  std::vector<std::string> seeds;
  for (int form = 0; form < 4; ++form) {
    const auto with = [&](int settings) { return std::string{static_cast<char>(form | settings)}; };
    seeds.push_back(with(0) + outputs[form]);
    seeds.push_back(with(kTokens | kThinks) + "<think>\n~\n</think>\n\n" + outputs[form]);
    seeds.push_back(with(kThinks | kOpened | kInContent | kOneCall) + "~</think>" + outputs[form]);
    seeds.push_back(with(form % 2 == 0 ? kNoText : 0) + request);
  }
  return seeds;
}

std::vector<std::string> Words() {
  std::vector<std::string> words(std::begin(kSpellings), std::end(kSpellings));
  words.insert(words.end(), {kProse, "\"", "\\", "{", "}", ",", "\n", "é", "null", "[]", "\\u0066",
                             R"("name": "f")", R"("arguments": )", R"("id": "a", )",
                             R"("tool_calls": [1, {}], )", R"("strict": false, )"});
  return words;
}

bool Run(std::string_view input) {
  if (input.empty()) return false;
  const int settings = static_cast<unsigned char>(input[0]);
  const std::string text = RepairUtf8(input.substr(1));
  const AnswerShape shape = ShapeFor(settings);
  CheckOutput(shape, text);
  CheckAsArgument(shape, text);
  if (auto request = ParseJson(text); request.ok() && request->is_object()) {
    CheckRequest(*std::move(request), settings);
  }
  return true;
}

}  // namespace sluice::fuzz
