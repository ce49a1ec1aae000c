#include "tools/cli/answer.h"

#include <gmock/gmock.h>

#include "engine/base/status.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"
#include "tools/cli/terminal.h"
#include "tools/cli/timings.h"
#include "tools/client/replies.h"

namespace sluice::cli {
namespace {

Clock::time_point At(int seconds) { return Clock::time_point() + std::chrono::seconds(seconds); }

// Each part comes a second after the last.
Answer Joined(std::initializer_list<const char*> parts) {
  Answer answer;
  int second = 0;
  for (const char* part : parts) {
    answer.Add({{"choices", Json::array({Json::parse(part)})}}, At(second++));
  }
  return answer;
}

TEST(AnswerTest, DeltasJoinToTextReasoningAndCalls) {
  const Answer answer = Joined({
      R"({"index":0,"delta":{"role":"assistant","content":""},"finish_reason":null})",
      R"({"delta":{"reasoning_content":"h"}})",
      R"({"delta":{"reasoning_content":"m","content":"a"}})",
      R"({"delta":{"content":"b","tool_calls":[{"index":0,"function":{"name":"f","arguments":"{"}}]}})",
      R"({"delta":{"tool_calls":[{"index":0,"function":{"arguments":"}"}},{"index":1,"id":"c"}]}})",
      R"({"delta":{},"finish_reason":"tool_calls"})",
  });
  EXPECT_TRUE(answer.finished());
  EXPECT_EQ(answer.first_output, At(1));
  EXPECT_EQ(answer.ToJson(), Json::parse(R"({"text":"ab","reasoning_content":"hm",
      "tool_calls":[{"function":{"name":"f","arguments":"{}"}},{"id":"c"}],
      "finish_reason":"tool_calls"})"));
}

TEST(AnswerTest, ChoicesStayApartAndInOrder) {
  const Answer answer = Joined({R"({"index":1,"text":"x","token_ids":[1],"finish_reason":"stop"})",
                                R"({"index":0,"text":"a","token_ids":[2]})",
                                R"({"index":0,"text":"b","token_ids":[3]})"});
  EXPECT_FALSE(answer.finished());
  EXPECT_EQ(answer.ToJson(), Json::parse(R"({"choices":[{"text":"ab","token_ids":[2,3]},
      {"text":"x","token_ids":[1],"finish_reason":"stop"}]})"));
}

TEST(AnswerTest, PartsOfAnyShapeDoNoHarm) {
  const Answer answer = Joined({"7", R"({"delta":[1],"text":2})", R"({"delta":{"tool_calls":[3]}})",
                                R"({"index":-1,"text":"a"})"});
  EXPECT_EQ(answer.ToJson()["text"], "a");
}

TEST(AnswerTest, AnAbsurdlyWideAnswerIsRefused) {
  test::UnderCaps({}, [] {
    const auto status_with = [](int count, bool calls) {
      std::string items;
      for (int i = 0; i < count; ++i) {
        items += calls ? Message(R"({"index":)", i, "},") : Message("\"", i, "\":0,");
      }
      items.pop_back();
      if (calls) items = R"("tool_calls":[)" + items + "]";
      Answer answer;
      answer.Add(*ParseJson(R"({"choices":[{"delta":{)" + items + "}}]}"), At(0));
      return answer.status;
    };
    for (const bool calls : {false, true}) {
      ASSERT_OK(status_with(4096, calls));
      EXPECT_THAT(status_with(4097, calls), test::FailsWith("more than 4096"));
      EXPECT_THAT(status_with(200'000, calls), test::FailsWith("more than 4096"));
    }
  });
}

TEST(AnswerTest, AByteOrderMarkAndEmptyEventsLoseNothing) {
  Answer answer;
  const std::string stream =
      "\uFEFF"
      R"(data: {"choices":[{"text":"a","id":"x"}]})"
      "\n\ndata:\n\n";
  ASSERT_OK(ChunkReader().Feed(stream, [&](const Json& chunk) { answer.Add(chunk, At(0)); }));
  EXPECT_EQ(DumpJson(answer.ToJson()), R"({"text":"a"})");
}

TEST(TimingsTest, APhaseLastsWhileAnyAnswerIsInIt) {
  const auto answer = [](int start, int first, int end, TokenCounts usage) {
    return Answer{{}, {{0, Json()}}, usage, At(start), At(first), At(end)};
  };
  Timings timings;
  timings.Add(answer(1, 3, 7, {30, 11, 0}));
  timings.Add(answer(2, 4, 5, {20, 6, 16}));
  timings.Add(answer(9, 10, 11, {6, 6, 0}));
  EXPECT_EQ(timings.Report(),
            "prefill:    4.000 s, 40 tokens, 10.0 tokens/s, and 16 cached\n"
            "decode:     5.000 s, 20 tokens, 4.0 tokens/s\n");
}

TEST(HarmlessTest, NoControlCharacterSurvivesButNewlineAndTab) {
  EXPECT_EQ(Harmless("é\t\x1b[2J\a\b\x7f\u009b1m\r\n\x9b"),
            "é\t\\u001b[2J\\u0007\\u0008\\u007f\\u009b1m\n\uFFFD");
}

}  // namespace
}  // namespace sluice::cli
