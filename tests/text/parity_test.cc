// Comparisons with Hugging Face `tokenizers`, stage by stage and whole.
#include "tests/text/parity.h"

#include <gtest/gtest.h>

#include <map>
#include <thread>

#include "engine/base/files.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/normalizer.h"
#include "engine/text/pre_tokenizer.h"
#include "engine/text/tokenizer.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"
#include "tests/text/corpus.h"
#include "tests/text/words_of.h"

namespace sluice::test {
namespace {

void ExpectFileParity(const std::filesystem::path& file, const std::string& name) {
  ASSERT_OK_AND_ASSIGN(const std::string json, ReadFile(file));
  ExpectParity(json, name);
}

TEST(Corpus, IsTheOneThatTheFixturesWereMadeFrom) {
  const std::vector<std::string> chunks = Expected().at("corpus");
  ASSERT_FALSE(chunks.empty());
  for (size_t seed = 0; seed < chunks.size(); ++seed) {
    Digest digest;
    for (const std::string& text : CorpusChunk(seed)) digest.Add(text);
    EXPECT_EQ(digest.Hex(), chunks[seed]);
  }
}

class TrainedTokenizer : public testing::TestWithParam<std::string> {};

TEST_P(TrainedTokenizer, EqualsTokenizers) {
  ExpectFileParity(FixturePath("tokenizers/" + GetParam() + ".json"), GetParam());
}

TEST_P(TrainedTokenizer, MarkedTextWithoutPlainRangesIsOrdinaryText) {
  const auto tokenizer = LoadTokenizer(FixtureJson(GetParam()));
  for (const std::string& text : CorpusChunk(0)) {
    EXPECT_EQ(tokenizer->Encode(MarkedText{text, {}}).value(),
              tokenizer->Encode(text, false).value());
  }
}

TEST_P(TrainedTokenizer, PlainTextHoldsNoSpecialToken) {
  const auto tokenizer = LoadTokenizer(FixtureJson(GetParam()));
  for (const std::string& text : CorpusChunk(1)) {
    ASSERT_OK_AND_ASSIGN(const auto ids, tokenizer->Encode(MarkedText{text, {{0, text.size()}}}));
    for (const TokenId id : ids) ASSERT_FALSE(tokenizer->IsSpecial(id)) << text;
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, TrainedTokenizer,
                         testing::Values("smollm_style", "llama3_style", "qwen_style", "neox_style",
                                         "every_option"),
                         [](const auto& shape) { return shape.param; });

TEST(RealTokenizer, SmolLm2EqualsTokenizers) {
  const auto model = RealModelPath();
  if (!model) GTEST_SKIP() << kNoRealModel;
  ExpectFileParity(*model / "tokenizer.json", "smollm2");
}

TEST(RealTokenizer, GptNeoxEqualsTokenizers) {
  const auto file = SharedDataPath("configs/gpt-neox-20b/tokenizer.json");
  if (!file) GTEST_SKIP() << "the reference data has no gpt-neox-20b/tokenizer.json";
  ExpectFileParity(*file, "neox");
}

TEST(Tokenizer, EncodesOnSeveralThreadsAtOnce) {
  const auto tokenizer = LoadTokenizer(FixtureJson("every_option"));
  const std::vector<std::string> expected = Expected()["tokenizers"]["every_option"]["encode"];
  std::vector<std::string> digests(expected.size());
  std::vector<std::jthread> threads;
  threads.reserve(digests.size());
  for (size_t seed = 0; seed < digests.size(); ++seed) {
    threads.emplace_back([&, seed] { digests[seed] = EncodeDigest(*tokenizer, seed); });
  }
  threads.clear();
  EXPECT_EQ(digests, expected);
}

std::vector<PreTokenizerStep> ParseSteps(const Json& pre_tokenizer) {
  const Json file = {{"model", {{"vocab", {{"a", 0}}}}},
                     {"decoder", {{"type", "ByteLevel"}}},
                     {"pre_tokenizer", pre_tokenizer}};
  return ParseTokenizerJson(DumpJson(file)).value().pre_tokenizer;
}

TEST(PreTokenizer, CutsTheSameWords) {
  ASSERT_FALSE(Expected().at("pre_tokenizers").empty());
  for (const Json& expected : Expected().at("pre_tokenizers")) {
    SCOPED_TRACE(DumpJson(expected["pre_tokenizer"]));
    ASSERT_OK_AND_ASSIGN(const auto steps,
                         PreTokenizer::Create(ParseSteps(expected["pre_tokenizer"])));
    Digest digest;
    for (int seed = 0; seed < expected["chunks"]; ++seed) {
      for (const std::string& text : CorpusChunk(seed)) {
        for (const std::string& word : WordsOf(steps, text)) digest.Add(SpellBytes(word));
      }
    }
    EXPECT_EQ(digest.Hex(), expected["words"].get<std::string>());
  }
}

TEST(PreTokenizer, KnowsTheSameDigitsInAllOfUnicode) {
  std::vector<PreTokenizerStep> digits = ParseSteps(FixtureJson("smollm_style")["pre_tokenizer"]);
  digits.resize(1);
  ASSERT_OK_AND_ASSIGN(const auto steps, PreTokenizer::Create(digits));
  Digest digest;
  for (const std::string& word : WordsOf(steps, AllCharacters())) digest.Add(word);
  EXPECT_EQ(digest.Hex(), Expected().at("digits").get<std::string>());
}

TEST(Pattern, ClassesHoldTheSameCharactersInAllOfUnicode) {
  const std::string all = AllCharacters();
  ASSERT_FALSE(Expected().at("classes").empty());
  for (const auto& [pattern, expected] : Expected().at("classes").items()) {
    const PreTokenizerStep remove = {.pattern = pattern + "+", .behavior = SplitBehavior::kRemoved};
    ASSERT_OK_AND_ASSIGN(const auto steps, PreTokenizer::Create({&remove, 1}));
    std::string unmatched;
    for (const std::string& word : WordsOf(steps, all)) unmatched += word;
    Digest digest;
    digest.Add(unmatched);
    EXPECT_EQ(digest.Hex(), expected.get<std::string>()) << pattern;
  }
}

std::string NormalizedDigest(const std::vector<std::string>& texts, NormalForm form) {
  Digest digest;
  for (const std::string& text : texts) {
    digest.Add(Normalize({text, std::string(text.size(), 0)}, form).text);
  }
  return digest.Hex();
}

TEST(Normalizer, GivesTheSameTextInAllOfUnicode) {
  std::map<std::string, std::vector<std::string>> inputs = {
      {"characters", {AllCharacters()}}, {"between_marks", {AllCharacters("a\u0345", "\u0334")}}};
  for (size_t seed = 0; seed < Expected().at("corpus").size(); ++seed) {
    for (std::string& text : CorpusChunk(seed)) inputs["corpus"].push_back(std::move(text));
  }
  for (const std::string name : {"NFC", "NFD", "NFKC", "NFKD"}) {
    const NormalForm form = {.compatibility = name[2] == 'K', .composed = name.back() == 'C'};
    for (const auto& [input, texts] : inputs) {
      EXPECT_EQ(NormalizedDigest(texts, form),
                Expected().at("normalizers").at(name).at(input).get<std::string>())
          << name << " of " << input;
    }
  }
}

}  // namespace
}  // namespace sluice::test
