#include <gmock/gmock.h>

#include "engine/text/detokenizer.h"
#include "engine/text/stop_strings.h"
#include "engine/text/utf8.h"
#include "tests/support/status_matchers.h"
#include "tests/text/corpus.h"

namespace sluice::test {
namespace {

TEST(Utf8, AcceptsEveryCharacter) {
  const std::string all = AllCharacters();
  EXPECT_TRUE(IsValidUtf8(all));
  EXPECT_TRUE(RepairUtf8(all) == all);
  EXPECT_EQ(FirstChar("🦩é").code, U'🦩');
  EXPECT_EQ(LastChar("🦩é").code, U'é');
}

// The expected values are those of Python's bytes.decode(errors="replace").
TEST(Utf8, ReplacesEachBrokenSequenceOnce) {
  const std::pair<std::string, std::string> cases[] = {
      {"\x80", "�"},
      {"\xC0\xAF", "��"},            // Overlong.
      {"\xE0\x9F\xBF", "���"},       // Overlong.
      {"\xF0\x8F\xBF\xBF", "����"},  // Overlong.
      {"\xED\xA0\x80", "���"},       // A surrogate.
      {"\xF4\x90\x80\x80", "����"},  // Past U+10FFFF.
      {"\xF5\x80", "��"},
      {"x\xF1\x80\x80\xE1\x80\xC2y", "x���y"},
      {"é\xF0\x9F\xA6", "é�"}};
  for (const auto& [bytes, repaired] : cases) {
    EXPECT_FALSE(IsValidUtf8(bytes));
    EXPECT_THAT(ValidateUtf8(bytes), FailsWith("not valid UTF-8"));
    EXPECT_EQ(RepairUtf8(bytes), repaired);
  }
}

TEST(Utf8, OnlyWhatCanBeCompletedIsUnfinished) {
  EXPECT_EQ(UnfinishedUtf8Suffix("x\xF0\x9F\xA6"), 3);
  EXPECT_EQ(UnfinishedUtf8Suffix("\xE2\xC3"), 1);
  for (const char* bytes : {"", "é", "🦩", "\xA6", "\xED\xA0", "\xFF"}) {
    EXPECT_EQ(UnfinishedUtf8Suffix(bytes), 0) << bytes;
  }
}

class DetokenizerTest : public testing::Test {
 protected:
  std::vector<TokenId> Encode(std::string_view text) { return *tokenizer->Encode(text, false); }

  std::shared_ptr<const Tokenizer> tokenizer = LoadTokenizer(FixtureJson("neox_style"));
};

TEST_F(DetokenizerTest, HoldsBackACharacterSplitOverTokens) {
  const std::string text = "🦩 鱻 🦩 🦤";
  Detokenizer detokenizer(tokenizer, {}, true);
  std::string joined;
  std::string token_bytes;
  int held = 0;
  for (const TokenId id : Encode(text)) {
    const std::string piece = detokenizer.Push(id);
    EXPECT_TRUE(IsValidUtf8(piece));
    held += piece.empty();
    joined += piece;
    token_bytes += tokenizer->TokenBytes(id);
  }
  EXPECT_GT(held, 0);
  EXPECT_EQ(joined, text);
  EXPECT_EQ(token_bytes, text);
  EXPECT_EQ(detokenizer.Flush(), "");
}

TEST_F(DetokenizerTest, ACharacterCutByTheEndBecomesOneReplacement) {
  std::vector<TokenId> ids = Encode("🦤");
  ASSERT_GT(ids.size(), 1);
  ids.pop_back();
  Detokenizer detokenizer(tokenizer, {}, true);
  for (const TokenId id : ids) EXPECT_EQ(detokenizer.Push(id), "");
  EXPECT_EQ(detokenizer.Flush(), "\uFFFD");
  EXPECT_EQ(detokenizer.Flush(), "");
}

TEST_F(DetokenizerTest, KeepsTheFirstSpaceAfterAPrompt) {
  Detokenizer detokenizer(tokenizer, Encode("red green"), true);
  std::string completion;
  for (const TokenId id : Encode(" blue")) completion += detokenizer.Push(id);
  EXPECT_EQ(completion, " blue");
}

TEST_F(DetokenizerTest, FollowsDecodeOnRandomIds) {
  Random random(1);
  for (int round = 0; round < 2000; ++round) {
    const bool skip = random.Below(2) == 1;
    Detokenizer detokenizer(tokenizer, {}, skip);
    std::vector<TokenId> ids;
    std::string joined;
    for (size_t left = random.Below(24); left > 0; --left) {
      // The lowest ids are the special tokens.
      ids.push_back(static_cast<TokenId>(random.Below(left % 5 == 0 ? 4 : tokenizer->size() + 9)));
      joined += detokenizer.Push(ids.back());
      const std::string decoded = tokenizer->Decode(ids, skip);
      ASSERT_TRUE(decoded == joined || decoded == joined + "\uFFFD") << "round " << round;
    }
    ASSERT_EQ(joined + detokenizer.Flush(), tokenizer->Decode(ids, skip)) << "round " << round;
  }
}

using Stops = std::vector<std::string>;

TEST(StopMatcher, HoldsBackAPrefixAndMatchesInsideAPiece) {
  StopMatcher matcher(Stops{"never", "4, 15"}, false);
  EXPECT_EQ(matcher.Push(" 13,"), " 13,");
  EXPECT_EQ(matcher.Push(" 14"), " 1");
  EXPECT_EQ(matcher.Push(","), "");
  EXPECT_FALSE(matcher.stopped());
  EXPECT_EQ(matcher.Push(" 15, 16"), "");
  EXPECT_EQ(matcher.match(), 1);
  EXPECT_EQ(matcher.Push("more"), "");
  EXPECT_EQ(matcher.Flush(), "");
}

TEST(StopMatcher, ReleasesAPrefixThatComesToNothing) {
  StopMatcher matcher(Stops{"4, 15", ""}, false);
  EXPECT_EQ(matcher.Push("4, 1"), "");
  EXPECT_EQ(matcher.Push("4"), "4, 1");
  EXPECT_EQ(matcher.Flush(), "4");
  EXPECT_FALSE(matcher.stopped());
}

TEST(StopMatcher, CanIncludeTheStop) {
  EXPECT_EQ(StopMatcher(Stops{"END"}, true).Push("the END is near"), "the END");
}

TEST(StopMatcher, TakesTheFirstStopToEndAndThenTheLongest) {
  EXPECT_EQ(StopMatcher(Stops{"abcd", "bc"}, false).Push("xabcd"), "xa");
  EXPECT_EQ(StopMatcher(Stops{"c", "abc"}, false).Push("xabcd"), "x");
}

// At this size quadratic time would run into the test's time limit.
TEST(StopMatcher, FollowsALongStopOneByteAtATime) {
  constexpr size_t kLength = 1 << 19;
  StopMatcher matcher(Stops{std::string(kLength, 'a') + "b"}, false);
  size_t shown = 0;
  for (size_t i = 0; i < 3 * kLength; ++i) shown += matcher.Push("a").size();
  EXPECT_EQ(shown, 2 * kLength);
  EXPECT_EQ(matcher.Push("b"), "");
  EXPECT_TRUE(matcher.stopped());
}

struct Outcome {
  std::string shown;
  std::string stop;  // Empty if none matched.
};

// What may be shown of `text`, found by trying every substring.
Outcome NaiveOutcome(const std::string& text, const Stops& stops, bool include_stop) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t begin = 0; begin < end; ++begin) {
      for (const std::string& stop : stops) {
        if (text.compare(begin, end - begin, stop) == 0) {
          return {text.substr(0, include_stop ? end : begin), stop};
        }
      }
    }
  }
  for (size_t begin = 0; begin < text.size() && !include_stop; ++begin) {
    for (const std::string& stop : stops) {
      if (stop.starts_with(text.substr(begin))) return {text.substr(0, begin), ""};
    }
  }
  return {text, ""};
}

std::string RandomText(Random& random, size_t bound) {
  constexpr const char* kLetters[] = {"a", "a", "b", "é", "è"};
  std::string text;
  for (size_t left = random.Below(bound); left > 0; --left) text += random.Pick(kLetters);
  return text;
}

TEST(StopMatcher, FollowsANaiveSearchOnRandomText) {
  Random random(2);
  for (int round = 0; round < 3000; ++round) {
    SCOPED_TRACE(round);
    Stops stops(random.Below(5));
    for (std::string& stop : stops) stop = RandomText(random, 7);
    const bool include_stop = random.Below(2) == 1;
    StopMatcher matcher(stops, include_stop);
    std::string text;
    std::string shown;
    for (int pieces = 0; pieces < 10; ++pieces) {
      const std::string piece = RandomText(random, 4);
      text += piece;
      shown += matcher.Push(piece);
      const Outcome expected = NaiveOutcome(text, stops, include_stop);
      ASSERT_EQ(shown, expected.shown);
      ASSERT_EQ(matcher.stopped() ? stops[*matcher.match()] : "", expected.stop);
      ASSERT_TRUE(IsValidUtf8(shown));
    }
    ASSERT_EQ(matcher.Flush(), matcher.stopped() ? "" : text.substr(shown.size()));
  }
}

}  // namespace
}  // namespace sluice::test
