#include <gmock/gmock.h>

#include <set>

#include "engine/grammar/schema_check.h"
#include "engine/text/utf8.h"
#include "tests/grammar/matching.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

using Kind = Grammar::Kind;
using ::testing::ElementsAre;

std::vector<TokenId> Joined(std::vector<TokenId> first, const std::vector<TokenId>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST(MatcherTest, SequencesChoicesOptionsAndRepeats) {
  const Matching matching(
      Of(Kind::kSequence, {Of(Kind::kOneOf, {Text("a\"\\"), Text("é\n")}),
                           Of(Kind::kOptional, {Text("?")}), Of(Kind::kRepeat, {Regex(",\\d+")})}));
  for (const char* text : {"a\"\\", "é\n?", "é\n,1,23"}) EXPECT_TRUE(matching.Allows(text)) << text;
  for (const char* text : {"", "a", "é\n??", "é\n,"}) EXPECT_FALSE(matching.Allows(text)) << text;
}

TEST(MatcherTest, AnEmptyOutputMayBeComplete) {
  EXPECT_TRUE(Matching(Text("")).Allows(""));
  EXPECT_TRUE(Matching(Regex("a{0,9}")).Allows(""));
}

TEST(MatcherTest, UntilEndsAtTheFirstMarker) {
  const Matching matching(Of(Kind::kSequence, {Of(Kind::kUntil, {Text("<<end>")}), Text("1")}));
  EXPECT_TRUE(matching.Allows("<<end>1"));
  EXPECT_TRUE(matching.Allows("é <<en <<<end>1"));
  EXPECT_FALSE(matching.Allows("<<end>2<<end>1"));
  EXPECT_FALSE(matching.Allows("1"));
}

TEST(MatcherTest, ASpecialTokenIsAllowedOnlyByItsId) {
  const Matching any(Regex(R"([\s\S]*)"));
  const TokenId special = any.Encode("<|im_start|>").at(0);
  ASSERT_TRUE(any.tokenizer().IsSpecial(special));
  EXPECT_FALSE(any.Allows(std::vector{special}));
  EXPECT_FALSE(Matching(Text("<|im_start|>")).Allows(std::vector{special}));

  const Matching named(
      Of(Kind::kSequence, {Text("a"), Token(special), Schema(R"({"type": "null"})")}));
  EXPECT_TRUE(named.Allows("a<|im_start|>null"));
  EXPECT_FALSE(named.Allows(Joined(named.Encode("a<|im_"), named.Encode("start|>null"))));
}

TEST(MatcherTest, UntilAToken) {
  for (const std::string marker : {"<|im_start|>", "#"}) {
    const TokenId id = Matching(Text("")).Encode(marker).at(0);
    const Matching matching(Of(Kind::kSequence, {Of(Kind::kUntil, {Token(id)}), Text("1")}));
    EXPECT_TRUE(matching.Allows("the é 2" + marker + "1"));
    EXPECT_FALSE(matching.Allows(Message(marker, 2, marker, 1)));
    EXPECT_FALSE(matching.Allows("<|im_end|>" + marker + "1"));
  }
}

TEST(MatcherTest, OutputsAreUtf8) {
  for (const char* tokenizer : {"models/gqa-bf16/tokenizer.json", "sentencepiece/words.json"}) {
    for (const Grammar& grammar : {Regex("[^a]{1,4}"), Regex("[^ -~]{5,30}"),
                                   Gbnf("root ::= [^ -~]+ ."), Schema(R"({"type": "string"})"),
                                   Schema(R"({"maxLength": 20})"), Of(Kind::kUntil, {Text("e")})}) {
      const Matching matching(grammar, TokenizerJson(tokenizer));
      for (int seed = 0; seed < 100; ++seed) {
        std::string bytes;
        for (const TokenId id : matching.Wander(seed)) bytes += matching.tokenizer().TokenBytes(id);
        ASSERT_OK(ValidateUtf8(bytes)) << grammar.text;
      }
    }
  }
}

TEST(MatcherTest, TheSpaceThatSentencePieceDropsIsNotMatched) {
  const Matching matching(Regex(" b|a"), TokenizerJson("sentencepiece/words.json"));
  const Tokenizer& tokenizer = matching.tokenizer();
  std::set<std::string> at_start;
  std::set<std::string> after_text;
  for (int seed = 0; seed < 100; ++seed) {
    at_start.insert(tokenizer.Decode(matching.Wander(seed, /*drops_first_space=*/true), true));
    after_text.insert(tokenizer.Decode(Joined(matching.Encode("x"), matching.Wander(seed)), true));
  }
  EXPECT_THAT(at_start, ElementsAre(" b", "a"));
  EXPECT_THAT(after_text, ElementsAre("x b", "xa"));
  EXPECT_TRUE(matching.Allows({*tokenizer.FindSpelling("▁a")}, /*drops_first_space=*/true));
}

TEST(MatcherTest, Gbnf) {
  const Matching matching(Gbnf(R"gbnf(
    # Sums, with left recursion.
    root ::= sum "=" 2-digits
    sum  ::= sum [-+] term | term
    term ::= [1-9] [0-9]{0,2}
           | "(" sum ")" | "\u03c0"+
    2-digits ::= ("0" | "1"){2}
  )gbnf"));
  for (const char* text : {"1=01", "(12+ππ)-999=11"}) EXPECT_TRUE(matching.Allows(text)) << text;
  for (const char* text : {"1=0", "1000=00", "(1=00", "1+=00"})
    EXPECT_FALSE(matching.Allows(text)) << text;
}

TEST(MatcherTest, GbnfAsANotepadSavesIt) {
  EXPECT_TRUE(Matching(Gbnf("\xEF\xBB\xBF# Two.\r\nroot ::= a a\r\n\r\na ::= \"x\"")).Allows("xx"));
}

TEST(MatcherTest, NoTokenLeadsTowardsANul) {
  for (const Grammar& grammar : {Gbnf(R"(root ::= "a" | "b\x00" | "c" [\x00])"),
                                 Regex(R"(a|b\x00)"), Of(Kind::kOneOf, {Regex(R"(a|b\x00)")})}) {
    const Matching matching(grammar);
    for (int seed = 0; seed < 20; ++seed) EXPECT_EQ(matching.Wander(seed), matching.Encode("a"));
  }
}

TEST(MatcherTest, SyntaxErrorsSayWhatAndWhere) {
  EXPECT_THAT(CheckGrammar(Gbnf("root ::= a\na ::= (\"x\""), "g"),
              FailsWith("g: a ( is never closed, in line 2."));
  EXPECT_THAT(CheckGrammar(Gbnf("root ::= b"), "g"), FailsWith("the rule \"b\" is not defined"));
  EXPECT_THAT(CheckGrammar(Gbnf(""), "g"), FailsWith("the rule \"root\" is not defined"));
  EXPECT_THAT(CheckGrammar(Gbnf("root ::= \"a\" root"), "g"),
              FailsWith("no answer can satisfy it"));
  EXPECT_THAT(CheckGrammar(Regex("ab[c"), "r"), FailsWith("a [ is never closed, at byte 4"));
  EXPECT_THAT(CheckGrammar(Regex("a(?=b)b"), "r"),
              FailsWith("lookahead is supported only at the very start"));
  EXPECT_THAT(CheckGrammar(Regex("(?i)a"), "r"), FailsWith("inline flags"));
  EXPECT_THAT(CheckGrammar(Regex("a**"), "r"), FailsWith("nothing to repeat"));
  EXPECT_THAT(CheckGrammar(Regex("\xff"), "r"), FailsWith("UTF-8"));
}

}  // namespace
}  // namespace sluice::test
