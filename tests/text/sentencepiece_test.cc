// SentencePiece-style BPE, from tokenizer.json and tokenizer.model.
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "engine/base/files.h"
#include "engine/checkpoint/text_files.h"
#include "engine/text/detokenizer.h"
#include "engine/text/sentencepiece_model.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"
#include "tests/text/corpus.h"
#include "tests/text/parity.h"

namespace sluice::test {
namespace {

using testing::ElementsAre;
using Ids = std::vector<TokenId>;

constexpr TokenId kBos = 1;
constexpr TokenId kEos = 2;

Json Changed(const std::string& name, const Json& changes) {
  Json file = LoadJson(FixturePath("sentencepiece/" + name));
  for (const auto& [pointer, value] : changes.items()) file[Json::json_pointer(pointer)] = value;
  return file;
}

Json WordsWith(std::string_view changes) {
  return Changed("words.json", ParseJson(changes).value());
}

std::string ModelBytes() { return ReadFile(FixturePath("sentencepiece/tokenizer.model")).value(); }

// A folder of the trained tokenizer.model and these JSON files.
absl::StatusOr<TextFiles> ReadBeside(const Json& files, const std::string& model = ModelBytes()) {
  const TempDir folder;
  WriteFile(folder.path() / "tokenizer.model", model);
  for (const auto& [name, json] : files.items()) WriteFile(folder.path() / name, DumpJson(json));
  return ReadTextFiles(folder.path());
}

TEST(PieceTokenizerJson, EqualsTokenizersInEveryForm) {
  ASSERT_FALSE(ExpectedOfPieces().at("tokenizers").empty());
  for (const Json& form : ExpectedOfPieces().at("tokenizers")) {
    SCOPED_TRACE(DumpJson(form["file"]) + DumpJson(form["changes"]));
    ExpectRoundTrips(DumpJson(Changed(form["file"], form["changes"])), form["round_trips"],
                     Reading::kAsPrompt);
  }
}

TEST(PieceTokenizerJson, FindsSpecialTokensThatOldFilesCallNormalized) {
  const auto old = LoadTokenizer(
      WordsWith(R"({"/added_tokens/1/normalized": true, "/added_tokens/2/normalized": true})"));
  EXPECT_THAT(old->Encode("</s><s>", false).value(), ElementsAre(kEos, kBos));
}

TEST(PieceTokenizerJson, TheMetaspaceDecoderDropsOnlyTheSpaceThatWasAdded) {
  const auto tokenizer =
      LoadTokenizer(WordsWith(R"({"/decoder": {"type": "Metaspace", "replacement": "▁"}})"));
  EXPECT_EQ(tokenizer->Decode(tokenizer->Encode("  a b", true).value(), true), "  a b");
}

TEST(PieceTokenizerJson, NamesWhatItRefuses) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"/normalizer/normalizers/0/prepend": "_"})", R"(Prepend of "_" is not supported)"},
      {R"({"/normalizer/normalizers/1/content": "_"})", R"(Replace of {"String":" "} by "_")"},
      {R"({"/normalizer/normalizers/2": {"type": "NFKC"}})", "NFKC after Replace"},
      {R"({"/normalizer": {"type": "Precompiled"}})", "normalizer: Precompiled is not supported"},
      {R"({"/pre_tokenizer": {"type": "Metaspace", "replacement": "_"}})", R"(replacement "_")"},
      {R"({"/pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": 1}})",
       "prepend_scheme 1 is not supported"},
      {R"({"/decoder/decoders/3/stop": 1})", "decoder: Strip"},
      {R"({"/decoder/decoders/2": {"type": "ByteFallback"}})", "decoder: Strip"},
      {R"({"/decoder": null})", "decoder: must be given"}};
  for (const auto& [changes, message] : cases) {
    EXPECT_THAT(Tokenizer::FromJson(DumpJson(WordsWith(changes))), FailsWith(message));
  }
}

TEST(TokenizerModel, EqualsSentencePiece) {
  ASSERT_OK_AND_ASSIGN(const TextFiles files, ReadBeside(Json::object()));
  ExpectRoundTrips(files.tokenizer_json, ExpectedOfPieces()["trained"]["round_trips"],
                   Reading::kAsMessage);
  EXPECT_THAT(files.eos_ids, ElementsAre(kEos));
  EXPECT_EQ(ParseJson(files.tokenizer_config_json)->at("bos_token"), "<s>");
  EXPECT_THAT(Tokenizer::FromJson(files.tokenizer_json).value()->Encode("", true).value(),
              ElementsAre(kBos));
}

TEST(TokenizerModel, EqualsTransformersUnderEachConfig) {
  ASSERT_FALSE(ExpectedOfPieces().at("transformers").empty());
  for (const Json& folder : ExpectedOfPieces().at("transformers")) {
    SCOPED_TRACE(DumpJson(folder["files"]));
    ASSERT_OK_AND_ASSIGN(const TextFiles files, ReadBeside(folder["files"]));
    ExpectRoundTrips(files.tokenizer_json, folder["round_trips"], Reading::kAsPrompt);
    EXPECT_THAT(files.eos_ids, ElementsAre(folder["eos_id"].get<TokenId>()));
  }
}

TEST(TokenizerModel, GivesWayToTokenizerJson) {
  const Json file = FixtureJson("neox_style");
  ASSERT_OK_AND_ASSIGN(const TextFiles files, ReadBeside({{"tokenizer.json", file}}));
  EXPECT_EQ(files.tokenizer_json, DumpJson(file));
}

TEST(TokenizerModel, NamesWhatItRefuses) {
  // A repeated field of a message replaces the earlier one: here trainer_spec.model_type.
  EXPECT_THAT(ReadBeside(Json::object(), ModelBytes() + "\x12\x02\x18\x01"),
              FailsWith("tokenizer.model: a Unigram model is not supported; supported: BPE"));
  EXPECT_THAT(ReadBeside(Json::object(), "IQ== 0\nIg== 1\n"),
              FailsWith("tokenizer.model: not a whole SentencePiece model"));
  EXPECT_THAT(ReadBeside({{"added_tokens.json", {{"<pad>", 4'000'000'000}}}}),
              FailsWith("added_tokens.json: the id of \"<pad>\" must be from 0 to"));
  EXPECT_THAT(ReadBeside({{"tokenizer_config.json", {{"added_tokens_decoder", {{"7", 1}}}}}}),
              FailsWith("added_tokens_decoder: token 7 has no content"));
}

TEST(TokenizerModel, RefusesACutFile) {
  const std::string whole = ModelBytes();
  for (size_t length = 0; length < whole.size(); length += 37) {
    Json config = Json::object();
    ASSERT_THAT(ConvertSentencePieceModel(whole.substr(0, length), Json(), config),
                FailsWith("not a whole SentencePiece model"));
  }
}

class PieceDetokenizer : public testing::Test {
 protected:
  std::string Stream(const Ids& context, const Ids& ids, bool skip_special_tokens) const {
    Detokenizer detokenizer(tokenizer, context, skip_special_tokens);
    std::string text;
    for (const TokenId id : ids) text += detokenizer.Push(id);
    return text + detokenizer.Flush();
  }

  std::shared_ptr<const Tokenizer> tokenizer = LoadTokenizer(WordsWith("{}"));
};

TEST_F(PieceDetokenizer, KeepsTheFirstSpaceOnlyAfterText) {
  const Ids blue = tokenizer->Encode("blue", false).value();
  EXPECT_EQ(Stream(tokenizer->Encode("red green", true).value(), blue, true), " blue");
  EXPECT_EQ(Stream({}, blue, true), "blue");
  EXPECT_EQ(Stream({kBos}, blue, true), "blue");
  EXPECT_EQ(Stream({kBos}, blue, false), " blue");
}

TEST_F(PieceDetokenizer, StreamsACharacterOfByteTokensWhole) {
  Detokenizer detokenizer(tokenizer, {}, true);
  std::vector<std::string> pieces;
  const Ids ids = tokenizer->Encode("🦤", false).value();
  pieces.reserve(ids.size());
  for (const TokenId id : ids) pieces.push_back(detokenizer.Push(id));
  EXPECT_THAT(pieces, ElementsAre("", "", "", "", "🦤"));
  EXPECT_EQ(tokenizer->TokenBytes(ids[1]), "\xF0");
}

TEST_F(PieceDetokenizer, APromptAndItsCompletionAreTheDecodeOfAllIds) {
  const Ids prompts[] = {{},
                         {kBos},
                         {kBos, tokenizer->FindSpelling("▁").value()},
                         tokenizer->Encode("red green", true).value()};
  Random random(1);
  for (int round = 0; round < 2000; ++round) {
    const Ids& prompt = random.Pick(prompts);
    const bool skip = random.Below(2) == 0;
    Ids output(random.Below(6));
    for (TokenId& id : output) id = static_cast<TokenId>(random.Below(tokenizer->size() + 2));
    Ids all = prompt;
    all.insert(all.end(), output.begin(), output.end());
    ASSERT_EQ(tokenizer->Decode(prompt, skip) + Stream(prompt, output, skip),
              tokenizer->Decode(all, skip));
  }
}

}  // namespace
}  // namespace sluice::test
