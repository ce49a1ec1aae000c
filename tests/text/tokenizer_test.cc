#include "engine/text/tokenizer.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "engine/text/pattern.h"
#include "engine/text/synthetic_vocabulary.h"
#include "tests/support/status_matchers.h"
#include "tests/text/corpus.h"

namespace sluice::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Small enough to work out by hand. Token 5 is special, and a merge leads to it.
Json TinyFile() {
  return ParseJson(R"({
    "added_tokens": [{"content": "<a>", "special": true}, {"content": "<<", "special": true},
                     {"content": "bb"}],
    "pre_tokenizer": {"type": "ByteLevel", "use_regex": false},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE",
              "vocab": {"a": 0, "b": 1, "<": 2, ">": 3, "<a": 4, "<a>": 5, "ab": 6, "Ġ": 7},
              "merges": ["a b", "< a", "<a >"]}})")
      .value();
}

Json TinyFileWith(const std::string& pointer, const std::string& value) {
  Json file = TinyFile();
  file[Json::json_pointer(pointer)] = ParseJson(value).value();
  return file;
}

std::vector<TokenId> EncodeMarked(const Json& file, const MarkedText& text) {
  return LoadTokenizer(file)->Encode(text).value();
}

TEST(Tokenizer, DescribesItsTokens) {
  const auto tokenizer = LoadTokenizer(TinyFile());
  EXPECT_EQ(tokenizer->size(), 10);
  EXPECT_EQ(tokenizer->Spelling(7), "Ġ");
  EXPECT_EQ(tokenizer->TokenBytes(7), " ");
  EXPECT_EQ(tokenizer->FindSpelling("Ġ"), 7);
  EXPECT_EQ(tokenizer->FindSpelling("bb"), 9);
  EXPECT_EQ(tokenizer->FindSpelling("c"), std::nullopt);
  EXPECT_TRUE(tokenizer->IsSpecial(8));
  EXPECT_FALSE(tokenizer->IsSpecial(9));
}

TEST(Tokenizer, IdsWithoutATokenDecodeToNothing) {
  const auto tokenizer = LoadTokenizer(TinyFileWith("/model/vocab/c", "20"));
  EXPECT_EQ(tokenizer->size(), 21);
  for (const TokenId id : {-1, 15, 21, 1 << 30}) {
    EXPECT_EQ(tokenizer->TokenBytes(id), "");
    EXPECT_EQ(tokenizer->Spelling(id), "");
    EXPECT_FALSE(tokenizer->IsSpecial(id));
    EXPECT_EQ(tokenizer->Decode(std::vector<TokenId>{0, id, 20}, false), "ac");
  }
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const auto tokenizer = LoadTokenizer(TinyFile());
  EXPECT_THAT(tokenizer->Encode("ab\xFF", false), FailsWith("UTF-8: byte 0xFF at offset 2"));
  EXPECT_THAT(tokenizer->Encode(MarkedText{"a\xE2\x82", {}}), FailsWith("0xE2 at offset 1"));
}

TEST(Tokenizer, BytesThatGiveNoTokenDoNotCountTowardTheMost) {
  const std::string text = "a" + std::string(1000, 'x') + "b";
  EXPECT_THAT(LoadTokenizer(TinyFile())->Encode(text, false, 1).value(), ElementsAre(6));
}

TEST(Tokenizer, AnUnknownTokenStandsForMissingBytes) {
  Json file = TinyFileWith("/model/unk_token", R"(">")");
  EXPECT_THAT(LoadTokenizer(file)->Encode("axyb", false).value(), ElementsAre(0, 3, 3, 1));
  file["model"]["fuse_unk"] = true;
  EXPECT_THAT(LoadTokenizer(file)->Encode("axyb", false).value(), ElementsAre(0, 3, 1));
  EXPECT_THAT(LoadTokenizer(TinyFile())->Encode("axyb", false).value(), ElementsAre(6));
}

// At this size quadratic time would run into the test's time limit.
TEST(Tokenizer, StripsAMegabyteOfSpacesAroundATokenOfSpaces) {
  const auto tokenizer = LoadTokenizer(
      TinyFileWith("/added_tokens/2", R"({"content": " ", "lstrip": true, "rstrip": true})"));
  EXPECT_THAT(tokenizer->Encode(Repeat(" ", 1 << 20), false).value(), ElementsAre(9));
}

TEST(MarkedText, ANameInAMessageStaysTextAndTheTemplatesDoesNot) {
  const auto tokenizer = LoadTokenizer(FixtureJson("llama3_style"));
  const std::string message = "What does <|eot_id|> mean?";
  ASSERT_OK_AND_ASSIGN(const auto ids,
                       tokenizer->Encode({message + "<|eot_id|>", {{0, message.size()}}}));
  EXPECT_EQ(ids.back(), tokenizer->FindSpelling("<|eot_id|>"));
  EXPECT_EQ(tokenizer->Decode(ids, /*skip_special_tokens=*/true), message);
}

TEST(MarkedText, GetsNoSecondBos) {
  const auto tokenizer = LoadTokenizer(FixtureJson("llama3_style"));
  const TokenId bos = *tokenizer->FindSpelling("<|begin_of_text|>");
  EXPECT_THAT(tokenizer->Encode("", true).value(), ElementsAre(bos));
  EXPECT_THAT(tokenizer->Encode(MarkedText{"<|begin_of_text|>", {}}).value(), ElementsAre(bos));
  EXPECT_THAT(tokenizer->Encode(MarkedText{}).value(), IsEmpty());
}

TEST(MarkedText, MergesAndOrdinaryAddedTokensCrossTheEdgesOfRanges) {
  EXPECT_THAT(EncodeMarked(TinyFile(), {"ab", {{1, 2}}}), ElementsAre(6));
  EXPECT_THAT(EncodeMarked(TinyFile(), {"bb", {{1, 2}}}), ElementsAre(9));
}

TEST(MarkedText, OnePlainByteKeepsANameFromMatchingOrMerging) {
  EXPECT_THAT(EncodeMarked(TinyFile(), {"<a>", {}}), ElementsAre(5));
  for (size_t at = 0; at < 3; ++at) {
    EXPECT_THAT(EncodeMarked(TinyFile(), {"<a>", {{at, at + 1}}}), ElementsAre(4, 3));
  }
}

TEST(MarkedText, AMessageCannotHideTheTemplatesToken) {
  EXPECT_THAT(EncodeMarked(TinyFile(), {"<<<", {{0, 1}}}), ElementsAre(2, 8));
}

TEST(MarkedText, WholeWordLookupGivesNoSpecialToken) {
  EXPECT_THAT(EncodeMarked(TinyFileWith("/model/ignore_merges", "true"), {"<a>", {{0, 3}}}),
              ElementsAre(4, 3));
}

TEST(MarkedText, NormalizationMakesNoSpecialToken) {
  Json file = TinyFileWith("/normalizer", R"({"type": "NFKC"})");
  file["added_tokens"][0]["normalized"] = true;
  EXPECT_THAT(EncodeMarked(file, {"＜a＞", {}}), ElementsAre(5));
  EXPECT_THAT(EncodeMarked(file, {"＜a＞<a>", {{0, 7}}}), ElementsAre(4, 3, 5));
}

TEST(MarkedText, TheTemplatesTokenStillStripsAMessagesSpaces) {
  EXPECT_THAT(EncodeMarked(TinyFileWith("/added_tokens/0/rstrip", "true"), {"<a>  a", {{3, 6}}}),
              ElementsAre(5, 0));
}

TEST(MarkedText, ASecondEntryDoesNotMakeASpecialTokenOrdinary) {
  EXPECT_THAT(EncodeMarked(TinyFileWith("/added_tokens/2/content", R"("<a>")"), {"<a>", {{0, 3}}}),
              ElementsAre(4, 3));
}

TEST(MarkedText, RefusesARangeOutsideTheText) {
  EXPECT_THAT(LoadTokenizer(TinyFile())->Encode({"ab", {{1, 3}}}), FailsWith("range 1 to 3"));
}

TEST(TokenizerJson, NamesWhatItRefuses) {
  const struct {
    const char* pointer;
    const char* value;
    const char* message;
  } cases[] = {
      {"/model", R"({"type": "Unigram", "vocab": [["a", -1.5]]})", R"(type "Unigram" is not)"},
      {"/model", "null", "tokenizer.json: model: must be an object"},
      {"/model/byte_fallback", "true", "ByteLevel with the model's byte_fallback is not supported"},
      {"/model/dropout", "0.5", "model: dropout 0.5 is not supported"},
      {"/model/end_of_word_suffix", R"("</w>")", "end_of_word_suffix"},
      {"/model/ignore_merges", "1", "ignore_merges must be true or false"},
      {"/model/unk_token", R"("?")", R"(unk_token "?" is not in model.vocab)"},
      {"/model/vocab", "[]", "vocab must map tokens to ids"},
      {"/model/vocab/b", "-1", R"(the id of "b" must be)"},
      {"/model/vocab/b", "4000000000", R"(the id of "b" must be)"},
      {"/model/vocab/b", "{}", R"(the id of "b" must be)"},
      {"/model/merges", "{}", "merges must be a list"},
      {"/model/merges/1", R"("a b c")", "model.merges[1] must be two tokens"},
      {"/model/merges/1", R"(["a"])", "model.merges[1] must be two tokens"},
      {"/model/merges/1", R"([["a"], "b"])", "model.merges[1] must be two tokens"},
      {"/model/merges/1", R"("b a")", R"(model.merges[1] joins "b" and "a")"},
      {"/added_tokens/0/content", "7", "added_tokens: content must be a string"},
      {"/normalizer", R"({"type": "Lowercase"})", "normalizer: Lowercase is not supported"},
      {"/pre_tokenizer/type", R"("Whitespace")", "pre_tokenizer: Whitespace is not supported"},
      {"/pre_tokenizer", "null", "decoder: ByteLevel without a ByteLevel pre-tokenizer"},
      {"/post_processor", R"({"type": "BertProcessing"})", "post_processor: BertProcessing"},
      {"/post_processor",
       R"({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}]})",
       R"(no ids for "<s>")"},
      {"/decoder/type", R"("WordPiece")", "decoder: WordPiece is not supported"},
  };
  for (const auto& [pointer, value, message] : cases) {
    EXPECT_THAT(Tokenizer::FromJson(DumpJson(TinyFileWith(pointer, value))), FailsWith(message));
  }
}

TEST(TokenizerJson, RefusesACutOrDeeplyNestedFile) {
  const std::string whole = DumpJson(TinyFile());
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THAT(Tokenizer::FromJson(whole.substr(0, length)), FailsWith("not valid JSON"));
  }
  EXPECT_THAT(Tokenizer::FromJson(Repeat("[", 100'000)), FailsWith("nested more than"));
  ASSERT_OK(Tokenizer::FromJson("\uFEFF" + whole));
}

TEST(TokenizerJson, AWrongTypeAnywhereLoadsOrIsRefusedByName) {
  Json file = FixtureJson("llama3_style");
  file["model"] = TinyFile()["model"];
  const Json leaves = file.flatten();
  for (const auto& leaf : leaves.items()) {
    for (Json::json_pointer at(leaf.key()); !at.empty(); at.pop_back()) {
      for (const Json& wrong : {Json(), Json(-1), Json(""), Json::array(), Json::object()}) {
        Json damaged = file;
        damaged[at] = wrong;
        const auto tokenizer = Tokenizer::FromJson(DumpJson(damaged));
        if (tokenizer.ok()) {
          ASSERT_OK((*tokenizer)->Encode("ab <a>", true));
        } else {
          EXPECT_THAT(tokenizer, FailsWith("tokenizer.json: "));
        }
      }
    }
  }
}

TEST(Pattern, RefusesSyntaxThatPcre2WouldReadDifferently) {
  for (const std::string syntax : {R"(\h)", R"(\b)", R"(\p{Han})", R"(\p{C})", R"([\P{L}])",
                                   "{1,3}+", "{,2}", "{2}?", "(?m)", R"(\xE9)", R"(\u1}\C)"}) {
    EXPECT_THAT(Pattern::Compile("a" + syntax), FailsWith(syntax + "\" is not supported"));
  }
  EXPECT_THAT(Pattern::Compile("[a-z&&[^b]]"), FailsWith("&&"));
  EXPECT_THAT(Pattern::Compile("(a"), FailsWith("\"(a\" is not valid"));
}

TEST(Pattern, GivesUpOnEndlessBacktracking) {
  ASSERT_OK_AND_ASSIGN(const Pattern pattern, Pattern::Compile("(a+)+$"));
  EXPECT_THAT(pattern.Find(Repeat("a", 60) + "b", 0), FailsWith("cannot split this text"));
}

std::shared_ptr<const Tokenizer> Synthetic(int size, const std::vector<TokenId>& eos_ids) {
  return Tokenizer::FromJson(SyntheticTokenizerJson(size, eos_ids)).value();
}

TEST(SyntheticVocabulary, HoldsBytesSpecialTokensAndDistinctShortWords) {
  const std::pair<int, std::vector<TokenId>> cases[] = {
      {128256, {128001, 128008, 128009}}, {512, {2, 9, 2}}, {260, {259, 0, 100}}, {258, {257}}};
  for (const auto& [size, eos_ids] : cases) {
    const auto tokenizer = Synthetic(size, eos_ids);
    ASSERT_EQ(tokenizer->size(), size);
    EXPECT_EQ(tokenizer->FindSpelling("<|im_end|>"), eos_ids[0]);
    std::set<TokenId> specials(eos_ids.begin(), eos_ids.end());
    specials.insert(tokenizer->FindSpelling("<|im_start|>").value());
    std::set<std::string_view> texts;
    int single_bytes = 0;
    for (TokenId id = 0; id < size; ++id) {
      const std::string_view text = tokenizer->TokenBytes(id);
      ASSERT_TRUE(texts.insert(text).second) << id;
      ASSERT_EQ(tokenizer->IsSpecial(id), specials.contains(id)) << id;
      single_bytes += text.size() == 1;
      if (text.size() == 1 || specials.contains(id)) continue;
      ASSERT_TRUE(text.size() >= 2 && text.size() <= 4) << id;
      ASSERT_TRUE(std::ranges::all_of(text, absl::ascii_isprint)) << id;
    }
    EXPECT_EQ(single_bytes, 256);
    for (const std::string& text : CorpusChunk(0)) {
      EXPECT_EQ(tokenizer->Decode(tokenizer->Encode(text, true).value(), false), text);
    }
  }
}

TEST(SyntheticVocabulary, HasChatMarkersWithoutAUsableEos) {
  EXPECT_THAT(Synthetic(300, {-1, 300})->Encode("<|im_start|>a<|im_end|>", true).value(),
              ElementsAre(298, 'a', 299));
}

TEST(SyntheticVocabulary, KeepsTheLowestBytesWhenTooSmallForAll) {
  const auto tokenizer = Synthetic(130, {129});
  EXPECT_EQ(tokenizer->size(), 130);
  EXPECT_THAT(tokenizer->Encode("aéb", true).value(), ElementsAre('a', 'b'));
  EXPECT_EQ(Synthetic(1, {})->size(), 1);
}

}  // namespace
}  // namespace sluice::test
