// Lists of tools and histories of calls, at and past their limits.

#include <gmock/gmock.h>

#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/grammar/grammar_rules.h"
#include "engine/text/synthetic_vocabulary.h"
#include "router/tools/answer_plan.h"
#include "router/tools/call_grammar.h"
#include "router/tools/history.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"

namespace sluice::test {
namespace {

Json ToolOf(const std::string& name, const std::string& parameters = "{}") {
  return {{"function", {{"name", name}, {"parameters", Json::parse(parameters)}}}};
}

Json ToolsOf(size_t count, const std::string& parameters) {
  Json tools = Json::array();
  while (tools.size() < count) tools.push_back(ToolOf(Message("f", tools.size()), parameters));
  return tools;
}

// The rules that a worker makes when a call is required.
absl::StatusOr<std::string> RulesFor(const Json& tools) {
  static const auto tokenizer = *Tokenizer::FromJson(SyntheticTokenizerJson(300, {}));
  ASSIGN_OR_RETURN(const AnswerPlan plan,
                   PlanChat({.tool_choice = {.mode = ToolChoice::Mode::kRequired}}, tools,
                            {.shows_tools = true, .call_form = CallForm::kHermes}, *tokenizer));
  return WriteRules(*plan.grammar, {});
}

TEST(ToolLimits, Count) {
  UnderCaps({}, [] {
    const std::string parameters = R"({"properties": {"on": {"type": "boolean"}}})";
    ASSERT_OK(RulesFor(ToolsOf(kMaxTools, parameters)));
    EXPECT_THAT(RulesFor(ToolsOf(kMaxTools + 1, parameters)), FailsWith("the limit is 1024"));
  });
}

TEST(ToolLimits, Name) {
  UnderCaps({}, [] {
    const auto named = [](size_t bytes) { return Json::array({ToolOf(std::string(bytes, 'f'))}); };
    ASSERT_OK(RulesFor(named(kMaxToolNameBytes)));
    EXPECT_THAT(RulesFor(named(kMaxToolNameBytes + 1)), FailsWith("1 to 256 bytes"));
  });
}

TEST(ToolLimits, TimeToCheckSchemas) {
  UnderCaps({}, [] {
    const Json slow = ToolsOf(kMaxTools, R"({"properties": {"a": {"pattern": "^(ab){6000}$"}}})");
    const std::vector<Tool> tools = CallableTools(slow, {}).value();
    ASSERT_OK(CallsGrammar(std::span(tools).first(2), {}, /*required=*/true));
    EXPECT_THAT(CallsGrammar(tools, {}, /*required=*/true, std::chrono::milliseconds(50)),
                FailsWith("tools has schemas that take over 0.05 s to check"));
  });
}

TEST(ToolSchemas, ArgumentsAreAlwaysAnObject) {
  const auto rules = [](const std::string& parameters) { return RulesFor(ToolsOf(1, parameters)); };
  const std::string object = rules(R"({"type": "object"})").value();
  EXPECT_EQ(rules(R"({"anyOf": [{"type": "object"}, {"type": "null"}]})").value(), object);
  EXPECT_EQ(rules(R"({"type": ["object", "null"]})").value(), object);
  EXPECT_THAT(rules(R"({"type": "string", "allOf": []})"), FailsWith("must have the type"));
  EXPECT_THAT(rules(R"({"anyOf": [{"type": "string"}]})"), FailsWith("no answer can satisfy it"));
}

TEST(History, ALongOneTakesLinearTime) {
  UnderCaps({}, [] {
    constexpr size_t kCalls = 30'000;
    const std::string source = ReadFile(FixturePath("templates/mistral_list.jinja")).value() +
                               "{#" + std::string(100'000, '\'') + "#}";
    const auto chat_template = ChatTemplate::Create("", source).value();
    std::string calls;
    std::string results;
    for (size_t i = 0; i < kCalls; ++i) {
      calls += (i > 0 ? "," : "") + (R"({"function":{},"id":")" + std::to_string(i)) + "\"}";
      results +=
          R"(,{"role":"observation","tool_call_id":")" + std::to_string(kCalls - 1 - i) + "\"}";
    }
    ChatInput chat = {
        ParseJson(R"([{"role":"assistant","tool_calls":[)" + calls + "]}" + results + "]").value()};
    ASSERT_OK(FitToTemplate(*chat_template, chat));
    ASSERT_TRUE(SplitParallelCalls(chat.messages));
    ASSERT_EQ(chat.messages.size(), 2 * kCalls);
    for (size_t i = 0; i < 2 * kCalls; i += 998) {
      ASSERT_TRUE(chat.messages[i]["tool_calls"][0]["id"] == chat.messages[i + 1]["tool_call_id"]);
    }
  });
}

}  // namespace
}  // namespace sluice::test
