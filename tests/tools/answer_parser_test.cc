#include "router/tools/answer_parser.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "engine/text/synthetic_vocabulary.h"
#include "engine/text/utf8.h"
#include "router/tools/answer_plan.h"
#include "tests/support/caps.h"

namespace sluice {
namespace {

constexpr CallForm kForms[] = {CallForm::kLlama, CallForm::kHermes, CallForm::kMistralList,
                               CallForm::kMistralArgs};

// For the tools f and g, with every marker as text. The model may think unless `prompt` is empty.
AnswerShape ShapeOf(CallForm form, const std::string& prompt = "",
                    const AnswerOptions& options = {}) {
  static const auto tokenizer = *Tokenizer::FromJson(SyntheticTokenizerJson(300, {}));
  const Json tools = Json::parse(R"([{"function": {"name": "f"}}, {"function": {"name": "g"}}])");
  AnswerPlan plan = *PlanChat(options, tools, {.shows_tools = true, .call_form = form}, *tokenizer);
  if (!prompt.empty()) AllowReasoning({.text = prompt}, /*continued=*/false, *tokenizer, plan);
  return plan.shape;
}

// As "(reasoning)text«name arguments»", with a "!" after calls that are all sound.
std::string Parse(const AnswerShape& shape, const std::vector<std::string>& pieces) {
  AnswerParser parser(shape, /*seed=*/0, /*choice=*/0);
  AnswerPart whole;
  const auto add = [&](const AnswerPart& part) {
    EXPECT_TRUE(IsValidUtf8(part.reasoning) && IsValidUtf8(part.text));
    whole.reasoning += part.reasoning;
    whole.text += part.text;
    for (const ToolCall& call : part.calls) {
      EXPECT_TRUE(IsValidUtf8(call.arguments));
      AppendCall(call, whole.calls);
    }
  };
  for (const std::string& piece : pieces) add(parser.Push(piece));
  add(parser.Flush());
  std::string shown = whole.reasoning.empty() ? "" : "(" + whole.reasoning + ")";
  shown += whole.text;
  for (const ToolCall& call : whole.calls) {
    absl::StrAppend(&shown, "«", call.name, " ", call.arguments, "»");
  }
  return shown + (parser.MadeSoundCalls() ? "!" : "");
}

std::vector<std::string> Characters(std::string_view text) {
  std::vector<std::string> characters;
  for (; !text.empty(); text.remove_prefix(characters.back().size())) {
    characters.emplace_back(text.substr(0, FirstChar(text).length));
  }
  return characters;
}

struct Case {
  std::string text;
  std::string expected = text;
};

void Check(const AnswerShape& shape, const std::vector<Case>& cases) {
  for (const auto& [text, expected] : cases) {
    EXPECT_EQ(Parse(shape, {text}), expected) << text;
    EXPECT_EQ(Parse(shape, Characters(text)), expected) << text;
  }
}

TEST(AnswerParser, ReadsCallsAsModelsVaryThem) {
  Check(
      ShapeOf(CallForm::kHermes),
      {{R"(<tool_call>{"name":"f","arguments":{"a":[1]}}</tool_call>)", R"(«f {"a":[1]}»!)"},
       {R"(<tool_call>{"arguments": {"é": 1}, "name": "g"}</tool_call>)", R"(«g {"é": 1}»!)"},
       {R"(<tool_call>{"name": "\u0066"}</tool_call>)", "«f {}»!"},
       {R"(<tool_call>{"name": "f", "arguments": "{\"a\": 1}"})", R"(«f {"a": 1}»!)"},
       {R"(<tool_call>{"name": "f", "arguments": {} </tool_call> )", "«f {}»!"},
       {R"(<tool_call>{"name": "f"} <tool_call>{"name": "g"}</tool_)", "«f {}»«g {}»!"},
       {R"(A <tool_call>{"name": "f"}</tool_call> b <tool_call>{"name": "g"})", "A b«f {}»«g {}»!"},
       {R"(<tool<tool_call><tool_call>{"name": "f"})", "<tool<tool_call>«f {}»!"}});
  Check(ShapeOf(CallForm::kLlama),
        {{R"( {"type": "function", "name": "f", "parameters": {}})", "«f {}»!"},
         {R"(Wait. <|python_tag|>{"name": "f", "parameters": {}};)", "Wait.«f {}»!"}});
  Check(ShapeOf(CallForm::kMistralList),
        {{R"(Ok[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "a"}, {"name": "g"}] Done)",
          "Ok Done«f {}»«g {}»!"}});
  Check(ShapeOf(CallForm::kMistralArgs),
        {{"[TOOL_CALLS]f[CALL_ID]g[ARGS] {}[TOOL_CALLS] g[ARGS]{ }", "«f {}»«g { }»!"}});
}

TEST(AnswerParser, AMarkerInAStringIsText) {
  const std::string arguments = R"({"a": "\\", "b": "\"}</tool_call><tool_call>[TOOL_CALLS]"})";
  const std::string expected = "«f " + arguments + "»!";
  Check(ShapeOf(CallForm::kHermes),
        {{R"(<tool_call>{"name": "f", "arguments": )" + arguments + "}</tool_call>", expected}});
  Check(ShapeOf(CallForm::kMistralArgs), {{"[TOOL_CALLS]f[ARGS]" + arguments, expected}});
}

TEST(AnswerParser, WhatOnlyLooksLikeACallIsText) {
  Check(ShapeOf(CallForm::kHermes), {{" a <tool_ca"},
                                     {"Use <tool_call> and </tool_call>. \n"},
                                     {R"({"name": "f", "arguments": {}})"},
                                     {R"(<tool_call>{"name": "h", "arguments": {}}</tool_call>)"},
                                     {R"(<tool_call>{'name': 'f'}</tool_call>)"},
                                     {R"(<tool_call>{"name": "f", "arguments": [1]})"},
                                     {R"(<tool_call>{"name": "f", "arguments": "none"})"},
                                     {R"(<tool_call>{"arguments": {"a": "é"}}</tool_call>)"}});
  Check(ShapeOf(CallForm::kLlama), {{R"({"name": "f"})"},
                                    {R"({"name": "f", "age": 3})"},
                                    {R"(As in {"name": "f", "parameters": {}})"},
                                    {"<|python_tag|>print({})"}});
  Check(ShapeOf(CallForm::kMistralList), {{"[TOOL_CALLS][]"}, {"[1] [TOOL_CALLS] no"}});
  Check(ShapeOf(CallForm::kMistralArgs), {{"[TOOL_CALLS]h[ARGS]{}"},
                                          {"[TOOL_CALLS]f[ARGS]none"},
                                          {"[TOOL_CALLS]" + std::string(2000, 'x')}});
}

TEST(AnswerParser, AMalformedCallKeepsItsBytesAndIsNotSound) {
  const std::string start = R"(<tool_call>{"name": "f", "arguments": )";
  Check(ShapeOf(CallForm::kHermes),
        {{start + "{a: 1,}}</tool_call>", "«f {a: 1,}»"},
         {start + R"({"a": "unfinished)", R"(«f {"a": "unfinished»)"},
         {start + R"({"a": {}</tool_call>Sorry.)", R"(Sorry.«f {"a": {}»)"},
         {start + "{,}}" + start + "{}}", "«f {,}»«f {}»"},
         {start + R"({}, " and so on.)", R"(, " and so on.«f {}»!)"},
         {start + R"({}, "why": "so"})", R"(, "why": "so"}«f {}»!)"}});
}

TEST(AnswerParser, ASecondCallEndsAChoiceThatMayMakeOne) {
  Check(ShapeOf(CallForm::kMistralArgs, "", {.tool_choice = {.parallel = false}}),
        {{"[TOOL_CALLS]f[ARGS]{} so [TOOL_CALLS]g[ARGS]{} more", " so«f {}»!"}});
}

TEST(AnswerParser, TakesReasoningOffTheFront) {
  Check(ShapeOf(CallForm::kHermes, "assistant"),
        {{"\n<think>\n\na\n\nb\n</think>\n\nc", "(a\n\nb)c"},
         {"<think>\n\n</think>\n\n\n c", "\n c"},
         {"<think>a</th</think>b</think>", "(a</th)b</think>"},
         {"<think>é\n<", "(é\n<)"},
         {" <thin"},
         {" <thinker>"},
         {"a<think>b</think>"}});
  Check(ShapeOf(CallForm::kHermes, "assistant<think>\n"),
        {{"a</think>b", "(a)b"}, {"<think>a</think>b", "(a)b"}, {"</think>b", "b"}, {"<", "(<)"}});
}

std::vector<std::string> RandomPieces() {
  static const std::vector<std::string> kPieces = {"<tool_call>",
                                                   "</tool_call>",
                                                   "[TOOL_CALLS]",
                                                   "[ARGS]",
                                                   "[CALL_ID]",
                                                   "<|python_tag|>",
                                                   "<think>",
                                                   "</think>",
                                                   "<",
                                                   "[",
                                                   "]",
                                                   "{",
                                                   "}",
                                                   "\"",
                                                   "\\",
                                                   ",",
                                                   ";",
                                                   " ",
                                                   "\n",
                                                   "é",
                                                   "f",
                                                   R"({"name": "f")",
                                                   R"(, "arguments": {)",
                                                   R"({"name": "g", "parameters": {)",
                                                   "}}"};
  return *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(kPieces));
}

TEST(AnswerParser, TheResultDoesNotDependOnTheDivision) {
  for (const CallForm form : kForms) {
    const AnswerShape shape = ShapeOf(form, "assistant");
    EXPECT_TRUE(rc::check([&] {
      const std::vector<std::string> pieces = RandomPieces();
      std::string text;
      for (const std::string& piece : pieces) text += piece;
      RC_ASSERT(Parse(shape, pieces) == Parse(shape, {text}));
      RC_ASSERT(Parse(shape, Characters(text)) == Parse(shape, {text}));
    }));
  }
}

TEST(AnswerParser, WithoutACallNoByteIsLost) {
  for (const CallForm form : kForms) {
    AnswerShape shape = ShapeOf(form, "<think>", {.reasoning = ReasoningOutput::kInContent});
    shape.tool_names = {"other"};
    EXPECT_TRUE(rc::check([&] {
      std::string text;
      for (const std::string& piece : RandomPieces()) text += piece;
      RC_ASSERT(Parse(shape, Characters(text)) == text);
    }));
  }
}

constexpr test::Caps kLinearCaps = {.mebibytes = 64, .processor_time = std::chrono::seconds(10)};

// Feeds `start`, a long run of `filler` and `end` a byte at a time, and expects all the filler
// back. A parser that read held text again would need minutes.
void ExpectLongRunKept(CallForm form, const std::string& start, const std::string& filler,
                       const std::string& end = "", size_t bytes = 512 << 10) {
  std::string run;
  while (run.size() < bytes) run += filler;
  const AnswerShape shape = ShapeOf(form, "assistant");
  AnswerParser parser(shape, /*seed=*/0, /*choice=*/0);
  std::string kept;
  const auto add = [&](const AnswerPart& part) {
    kept.append(part.reasoning).append(part.text);
    for (const ToolCall& call : part.calls) kept += call.arguments;
  };
  const std::string output = start + run + end;
  for (const char byte : output) add(parser.Push({&byte, 1}));
  add(parser.Flush());
  EXPECT_TRUE(absl::StrContains(kept, run)) << start << filler;
}

TEST(AnswerParser, LongArgumentsTakeLinearTime) {
  test::UnderCaps(kLinearCaps, [] {
    ExpectLongRunKept(CallForm::kHermes, R"(<tool_call>{"name": "f", "arguments": {"a": ")", "x",
                      "", 2 << 20);
    ExpectLongRunKept(CallForm::kLlama, R"({"parameters": {"a": ")", "x", R"("}, "name": "f"})");
    ExpectLongRunKept(CallForm::kLlama, R"({"name": "f", "parameters": "{)", "x", "}\"}");
    ExpectLongRunKept(CallForm::kMistralArgs, "[TOOL_CALLS]f[ARGS]", "{");
  });
}

TEST(AnswerParser, LongReasoningAndWhiteSpaceTakeLinearTime) {
  test::UnderCaps(kLinearCaps, [] {
    ExpectLongRunKept(CallForm::kHermes, "<think>", "</think", "</think>");
    ExpectLongRunKept(CallForm::kHermes, "<think>a", "\n", "b");
    ExpectLongRunKept(CallForm::kHermes, "", " ");
    ExpectLongRunKept(CallForm::kHermes, R"(<tool_call>{"name": "f"})", " ", "b");
  });
}

TEST(AnswerParser, LongRunsOfFalseStartsTakeLinearTime) {
  test::UnderCaps(kLinearCaps, [] {
    for (const char* filler : {"<", "<tool_call>", R"(<tool_call>{"arguments": {"a": ")"}) {
      ExpectLongRunKept(CallForm::kHermes, "", filler);
    }
    ExpectLongRunKept(CallForm::kMistralList, "[TOOL_CALLS]", "[");
    ExpectLongRunKept(CallForm::kMistralArgs, "", "[TOOL_CALLS]f[CALL_ID]");
  });
}

}  // namespace
}  // namespace sluice
