// Against transformers. tools/fixtures/make_chat.py writes the fixtures.

#include <gtest/gtest.h>

#include <ctime>
#include <filesystem>
#include <string>

#include "engine/base/files.h"
#include "engine/base/sha256.h"
#include "tests/chat/rendering.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"

namespace sluice::test {
namespace {

constexpr std::string_view kNoTemplates = "the published templates are not in the test data";

// The fixtures' moment, in whichever time zone this is.
std::time_t FrozenTime() {
  std::tm local{.tm_sec = 7,
                .tm_min = 5,
                .tm_hour = 14,
                .tm_mday = 9,
                .tm_mon = 2,
                .tm_year = 125,
                .tm_isdst = -1};
  return std::mktime(&local);
}

std::string Digest(std::string_view text) { return Sha256Hex(text).substr(0, 16); }

// In the notation of the fixture.
std::string Outcome(const absl::StatusOr<MarkedText>& prompt) {
  constexpr std::string_view kRaised = "the chat template refuses these messages: ";
  if (prompt.ok()) return Digest(prompt->text);
  const std::string message(prompt.status().message());
  return message.starts_with(kRaised) ? "raises " + Digest(message.substr(kRaised.size()))
                                      : "fails";
}

void ExpectOutcomes(const ChatTemplate& chat, const Json& conversations, const Json& expected) {
  ASSERT_EQ(conversations.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    ChatInput input = InputOf(conversations[i]);
    input.now = FrozenTime();
    const absl::StatusOr<MarkedText> prompt = chat.Render(input);
    EXPECT_EQ(Outcome(prompt), expected[i].get<std::string>())
        << conversations[i]["name"] << " gave\n"
        << (prompt.ok() ? prompt->text : prompt.status().ToString());
  }
}

TEST(Reference, LanguageCases) {
  const Json fixture = LoadJson(FixturePath("chat/language.json"));
  ChatInput input = InputWithVariables(fixture["variables"]);
  input.now = FrozenTime();
  ASSERT_FALSE(fixture["cases"].empty());
  for (const Json& example : fixture["cases"]) {
    const auto chat = ChatTemplate::Create("", example["source"].get<std::string>());
    const absl::StatusOr<MarkedText> prompt = chat.ok() ? (*chat)->Render(input) : chat.status();
    Json actual = {{"source", example["source"]}};
    if (prompt.ok()) {
      actual["output"] = prompt->text;
    } else {
      actual["fails"] = chat.ok() ? "rendering" : "parsing";
    }
    EXPECT_EQ(DumpJson(actual), DumpJson(example)) << prompt.status();
  }
}

TEST(Reference, RealModelsTemplate) {
  const auto model = RealModelPath();
  if (!model) GTEST_SKIP() << kNoRealModel;
  const Json fixture = LoadJson(FixturePath("chat/published.json"));
  ASSERT_OK_AND_ASSIGN(const std::string config, ReadFile(*model / "tokenizer_config.json"));
  ASSERT_OK_AND_ASSIGN(const auto chat, ChatTemplate::Create(config, ""));
  ExpectOutcomes(*chat, fixture["conversations"], fixture["real_model"]);
}

class PublishedTemplates : public testing::Test {
 protected:
  void SetUp() override {
    if (!SharedDataPath("templates")) GTEST_SKIP() << kNoTemplates;
  }

  template <typename Check>
  void ForEach(Check check) const {
    ASSERT_FALSE(fixture["templates"].empty());
    for (const auto& entry : fixture["templates"].items()) {
      SCOPED_TRACE(entry.key());
      ASSERT_OK_AND_ASSIGN(const std::string source,
                           ReadFile(*SharedDataPath("templates") / entry.key()));
      ASSERT_OK_AND_ASSIGN(const auto chat,
                           ChatTemplate::Create(DumpJson(fixture["config"]), source));
      check(*chat, entry.value());
    }
  }

  // Some of the templates work only with tools.
  ChatInput InputWithTools() const {
    ChatInput input;
    for (const Json& conversation : fixture["conversations"]) {
      if (conversation["name"] == "tools") input = InputOf(conversation);
    }
    return input;
  }

  const Json fixture = LoadJson(FixturePath("chat/published.json"));
};

TEST_F(PublishedTemplates, RenderAsInTransformers) {
  ForEach([&](const ChatTemplate& chat, const Json& expected) {
    ExpectOutcomes(chat, fixture["conversations"], expected);
  });
}

TEST_F(PublishedTemplates, AreAllInTheFixture) {
  for (const auto& file : std::filesystem::directory_iterator(*SharedDataPath("templates"))) {
    EXPECT_TRUE(fixture["templates"].contains(file.path().filename().string())) << file.path();
  }
}

TEST_F(PublishedTemplates, MarkAllOfTheRequestsTextPlain) {
  constexpr std::string_view kForged = "<|forged|>";
  ChatInput input = InputWithTools();
  input.tools[0]["function"]["description"] = kForged;
  input.tools[0]["function"]["parameters"]["properties"][kForged] = {{"type", "string"},
                                                                     {"description", kForged}};
  input.messages = Json::parse(R"([
    {"role": "system", "content": "<|forged|>"},
    {"role": "user", "content": " <|forged|> "},
    {"role": "assistant", "tool_calls": [{"id": "call00001", "type": "function",
      "function": {"name": "<|forged|>", "arguments": "{\"<|forged|>\": \"<|forged|>\"}"}}]},
    {"role": "tool", "tool_call_id": "call00001", "content": "<|forged|>"},
    {"role": "assistant", "content": "<think><|forged|></think><|forged|>"},
    {"role": "user", "content": "<|forged|>"}])");
  ChatInput without_calls = input;
  without_calls.messages = Json::array({input.messages[1], input.messages[4], input.messages[5]});
  ForEach([&](const ChatTemplate& chat, const Json& /*expected*/) {
    const bool takes_calls = chat.Render(input).ok();
    ASSERT_OK_AND_ASSIGN(MarkedText prompt, chat.Render(takes_calls ? input : without_calls));
    EXPECT_NE(prompt.text.find(kForged), std::string::npos);
    for (const auto [begin, end] : prompt.plain) {
      prompt.text.replace(begin, end - begin, end - begin, '_');
    }
    EXPECT_EQ(prompt.text.find("forged"), std::string::npos) << prompt.text;
  });
}

// Steps count bytes and items too, so quadratic work would pass the limit.
TEST_F(PublishedTemplates, RenderTenThousandMessagesWithinTheStepLimit) {
  ChatInput input = InputWithTools();
  input.messages = Turns(10'001);
  UnderCaps({.mebibytes = 256}, [&] {
    ForEach([&](const ChatTemplate& chat, const Json& /*expected*/) {
      ASSERT_OK_AND_ASSIGN(const MarkedText prompt, chat.Render(input));
      EXPECT_NE(prompt.text.find("Turn 10000."), std::string::npos);
    });
  });
}

// After each call it looks through all later messages.
TEST_F(PublishedTemplates, GptOssMeetsTheStepLimitOnThousandsOfCalls) {
  const Json round = Json::parse(R"([{"role": "user", "content": "Go."},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]},
    {"role": "tool", "content": "Done."}])");
  ChatInput input = {.messages = Json::array()};
  for (int i = 0; i < 10'000; ++i) input.messages.push_back(round[i % round.size()]);
  const std::string source =
      ReadFile(*SharedDataPath("templates") / "openai-gpt-oss.jinja").value();
  UnderCaps(
      {}, [&] { EXPECT_THAT(RenderMarked(source, input), FailsWith("limit of 20000000 steps")); });
}

}  // namespace
}  // namespace sluice::test
