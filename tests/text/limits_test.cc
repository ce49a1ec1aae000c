// The tokenizer at and past its limits, and on long text of one kind, under caps.
#include "engine/base/limits.h"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "engine/text/tokenizer.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"
#include "tests/text/corpus.h"

namespace sluice::test {
namespace {

using namespace std::chrono_literals;

Json FileNamed(const std::string& name) { return LoadJson(FixturePath(name + ".json")); }

// `change(file, size)` must load at `limit`, and be refused with that number one above it.
template <typename Change>
void ExpectLimitInFile(size_t limit, Change change) {
  const auto load = [&](size_t size) {
    Json file = FixtureJson("llama3_style");
    change(file, size);
    return Tokenizer::FromJson(DumpJson(file));
  };
  UnderCaps({}, [&] {
    ASSERT_OK_AND_ASSIGN(const auto tokenizer, load(limit));
    ASSERT_OK(tokenizer->Encode("the ferry", true));
    EXPECT_THAT(load(limit + 1), FailsWith(Message(" ", limit)));
  });
}

TEST(TokenizerLimits, TokenId) {
  ExpectLimitInFile(kMaxTokenId, [](Json& file, size_t id) { file["model"]["vocab"]["far"] = id; });
}

TEST(TokenizerLimits, PatternBytes) {
  ExpectLimitInFile(kMaxTokenizerPatternBytes, [](Json& file, size_t size) {
    file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = std::string(size, 'a');
  });
}

TEST(TokenizerLimits, PreTokenizerSteps) {
  ExpectLimitInFile(64, [](Json& file, size_t count) {
    Json& steps = file["pre_tokenizer"]["pretokenizers"];
    steps.insert(steps.begin(), count - steps.size(), Json(steps[0]));
  });
}

TEST(TokenizerLimits, AddedTokenBytes) {
  ExpectLimitInFile(1024, [](Json& file, size_t size) {
    file["added_tokens"][1]["content"] = std::string(size, 'a');
  });
}

TEST(TokenizerLimits, FramingTokens) {
  ExpectLimitInFile(256, [](Json& file, size_t count) {
    file["post_processor"] = ParseJson(R"({"type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}]})")
                                 .value();
    file["post_processor"]["special_tokens"]["s"]["ids"] = std::vector<int>(count);
  });
}

TEST(TokenizerLimits, TextBytes) {
  const auto tokenizer = LoadTokenizer(FixtureJson("llama3_style"));
  UnderCaps({.mebibytes = 1536}, [&] {
    std::string text = Repeat(Repeat(" say", 1024), kMaxEncodedTextBytes / 4096);
    ASSERT_OK_AND_ASSIGN(const auto ids, tokenizer->Encode(text, false));
    EXPECT_EQ(ids.size(), kMaxEncodedTextBytes / 4);
    text += ' ';
    EXPECT_THAT(tokenizer->Encode(text, false),
                FailsWith(Message("limit of ", kMaxEncodedTextBytes)));
  });
}

class LongText : public testing::TestWithParam<std::string> {};

void ExpectLinear(const Json& file, bool lossless) {
  const auto tokenizer = LoadTokenizer(file);
  UnderCaps({.mebibytes = 256, .processor_time = 30s}, [&] {
    for (const std::string_view unit :
         {" ", "\n", "the", "the ferry ", "A", "7", "鱻", "\u0301", "<|", "<|im_en", "</"}) {
      const std::string text = Repeat(Repeat(unit, 1024 / unit.size()), 1024) + "x";
      ASSERT_OK_AND_ASSIGN(const auto ids, tokenizer->Encode(text, false));
      const std::string decoded = tokenizer->Decode(ids, false);
      EXPECT_TRUE(lossless ? decoded == text : decoded.ends_with('x')) << unit;
    }
  });
}

TEST_P(LongText, AMegabyteOfOneThingIsLinear) {
  const bool lacks_bytes =
      GetParam().ends_with("every_option") || GetParam().ends_with("smollm_style");
  ExpectLinear(FileNamed(GetParam()), !lacks_bytes);
}

// Merging all of the long words would take several times the memory.
TEST_P(LongText, IsNotMergedBeyondTheMostTokens) {
  const auto tokenizer = LoadTokenizer(FileNamed(GetParam()));
  UnderCaps({.mebibytes = 160}, [&] {
    for (const std::string_view unit : {"    ", "the ", "thee", "</s>"}) {
      const std::string text = Repeat(Repeat(unit, 1024), 2048);
      EXPECT_EQ(tokenizer->Encode(text, true, 4096).status(),
                absl::OutOfRangeError("the text has more than 4096 tokens"))
          << unit;
    }
  });
}

TEST_P(LongText, TheMostTokensAreExactAndLeaveNoTrace) {
  const auto fresh = LoadTokenizer(FileNamed(GetParam()));
  const auto limited = LoadTokenizer(FileNamed(GetParam()));
  for (const std::string& text : CorpusChunk(0)) {
    const std::vector<TokenId> ids = fresh->Encode(text, true).value();
    if (ids.empty()) continue;
    for (const size_t most : {ids.size() / 8, ids.size() / 2, ids.size() - 1}) {
      ASSERT_TRUE(absl::IsOutOfRange(limited->Encode(text, true, most).status())) << text;
    }
    ASSERT_EQ(limited->Encode(text, true, ids.size()).value(), ids);
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, LongText,
                         testing::Values("tokenizers/smollm_style", "tokenizers/llama3_style",
                                         "tokenizers/qwen_style", "tokenizers/neox_style",
                                         "tokenizers/every_option", "sentencepiece/words",
                                         "sentencepiece/phrases"),
                         [](const auto& shape) {
                           return shape.param.substr(shape.param.find('/') + 1);
                         });

// Mistral's, for which there is no scanner.
TEST(LongTextByPattern, AMegabyteOfOneThingIsLinear) {
  Json file = FixtureJson("llama3_style");
  file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] =
      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
      R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
      R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  ExpectLinear(file, /*lossless=*/true);
}

TEST(LongTextOfMarks, IsSortedInLinearTime) {
  constexpr size_t kPairs = 1 << 19;
  const auto tokenizer = LoadTokenizer(FixtureJson("qwen_style"));
  UnderCaps({.mebibytes = 256}, [&] {
    ASSERT_OK_AND_ASSIGN(const auto ids, tokenizer->Encode(Repeat("\u0301\u0323", kPairs), false));
    EXPECT_TRUE(tokenizer->Decode(ids, false) ==
                Repeat("\u0323", kPairs) + Repeat("\u0301", kPairs));
  });
}

}  // namespace
}  // namespace sluice::test
