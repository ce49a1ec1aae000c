// The tokenizer's short cuts, each against the long way round.
#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "engine/text/pre_tokenizer.h"
#include "engine/text/word_scanner.h"
#include "tests/text/corpus.h"
#include "tests/text/words_of.h"

namespace sluice::test {
namespace {

template <typename List>
std::string RandomText(Random& random, const List& parts, size_t most) {
  std::string text;
  for (size_t left = 1 + random.Below(most); left > 0; --left) text += random.Pick(parts);
  return text;
}

TEST(WordScanner, CutsWhereItsPatternDoes) {
  const char* const parts[] = {" ",  " ",  "\n", "\r", "\t", "\v",     "\x1C",   "'",
                               "'",  "s",  "S",  "ſ",  "t",  "re",     "vE",     "l",
                               "ll", "d",  "m",  "1",  "23", "٣",      "½",      "@",
                               "[",  "`",  "{",  "/",  ":",  "\u00A0", "\u0085", "\u3000",
                               "é",  "語", "。", "😀", "𝟗",  "Az",     "\u0301", "lengthy"};
  for (const std::string pattern : {kGpt2Pattern, kLlama3Pattern, kQwenPattern, kDigitPattern}) {
    const PreTokenizerStep known = {.pattern = pattern};
    const PreTokenizerStep disguised = {.pattern = "(?:" + pattern + ")"};
    ASSERT_NE(ScannerFor(*known.pattern), nullptr);
    ASSERT_EQ(ScannerFor(*disguised.pattern), nullptr);
    const PreTokenizer by_scanner = PreTokenizer::Create({&known, 1}).value();
    const PreTokenizer by_pattern = PreTokenizer::Create({&disguised, 1}).value();
    Random random(1);
    for (int i = 0; i < 20000; ++i) {
      const std::string text = RandomText(random, parts, i % 10 == 0 ? 120 : 12);
      ASSERT_EQ(WordsOf(by_scanner, text), WordsOf(by_pattern, text)) << pattern;
    }
  }
}

using Merges = std::vector<std::pair<std::string, std::string>>;

// Byte-pair encoding by its definition: the first merge that fits anywhere, at its first place.
std::vector<std::string> MergeSlowly(std::string_view word, const Merges& merges) {
  std::vector<std::string> tokens;
  for (const char letter : word) {
    if (letter != '?') tokens.emplace_back(1, letter);
  }
  for (auto merge = merges.begin(); merge != merges.end();) {
    const auto left = std::ranges::adjacent_find(tokens, [&](const auto& a, const auto& b) {
      return a == merge->first && b == merge->second;
    });
    if (left == tokens.end()) {
      ++merge;
      continue;
    }
    *left += left[1];
    tokens.erase(left + 1);
    merge = merges.begin();
  }
  return tokens;
}

// Words are cached, cut where nothing merges, and merged in two ways by their length. The
// vocabulary lacks "?", so its neighbours meet.
TEST(Bpe, EqualsItsDefinitionOnRandomVocabularies) {
  for (int seed = 0; seed < 40; ++seed) {
    Random random(seed);
    std::vector<std::string> tokens = {"a", "b", "c"};
    Merges merges;
    for (int i = 0; i < seed; ++i) {
      const std::pair merge(random.Pick(tokens), random.Pick(tokens));
      const std::string joined = merge.first + merge.second;
      if (std::ranges::count(merges, merge) > 0) continue;
      merges.insert(merges.begin() + random.Below(merges.size() + 1), merge);
      if (std::ranges::count(tokens, joined) == 0) tokens.push_back(joined);
    }
    Json file = ParseJson(R"({"pre_tokenizer": {"type": "ByteLevel", "use_regex": false},
        "decoder": {"type": "ByteLevel"}, "model": {"type": "BPE", "merges": []}})")
                    .value();
    for (size_t id = 0; id < tokens.size(); ++id) file["model"]["vocab"][tokens[id]] = id;
    for (const auto& [left, right] : merges) {
      file["model"]["merges"].push_back(Json::array({left, right}));
    }
    const bool ignore_merges = seed % 2 == 1;
    file["model"]["ignore_merges"] = ignore_merges;
    const auto tokenizer = LoadTokenizer(file);
    for (int i = 0; i < 200; ++i) {
      const std::string word = RandomText(random, std::string("aaabbbccc?"), i % 20 == 0 ? 150 : 8);
      const bool whole = ignore_merges && std::ranges::count(tokens, word) > 0;
      const std::vector<TokenId> ids = tokenizer->Encode(word, false).value();
      std::vector<std::string> spelt(ids.size());
      std::ranges::transform(ids, spelt.begin(), [&](TokenId id) { return tokens[id]; });
      ASSERT_EQ(spelt, whole ? std::vector{word} : MergeSlowly(word, merges)) << "seed " << seed;
    }
  }
}

TEST(WordCache, GivesAMessageNoSpecialTokenThatATemplateGot) {
  const auto tokenizer = LoadTokenizer(ParseJson(R"({
      "added_tokens": [{"content": "ab", "special": true}],
      "pre_tokenizer": {"type": "ByteLevel", "use_regex": false}, "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}})")
                                           .value());
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_THAT(tokenizer->Encode(MarkedText{"a?b", {}}).value(), testing::ElementsAre(2));
    EXPECT_THAT(tokenizer->Encode(MarkedText{"a?b", {{0, 3}}}).value(), testing::ElementsAre(0, 1));
    const std::string long_word = "a?b" + std::string(40, '?');
    EXPECT_THAT(tokenizer->Encode(MarkedText{long_word, {}}).value(), testing::ElementsAre(2));
    EXPECT_THAT(tokenizer->Encode(MarkedText{long_word, {{0, 43}}}).value(),
                testing::ElementsAre(0, 1));
  }
}

}  // namespace
}  // namespace sluice::test
