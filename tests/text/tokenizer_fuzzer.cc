// An input that starts with "{" is a tokenizer.json. One that starts with a line feed, as a piece's
// tag does, is a tokenizer.model, and may go on with kConfigMark and a tokenizer_config.json. Any
// other is two bytes of choices and a text for one of the fixtures' tokenizers.
#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "engine/base/check.h"
#include "engine/base/json.h"
#include "engine/text/detokenizer.h"
#include "engine/text/piece_alphabet.h"
#include "engine/text/sentencepiece_model.h"
#include "engine/text/stop_strings.h"
#include "engine/text/tokenizer.h"
#include "engine/text/utf8.h"
#include "engine/text/word_encoder.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/test_files.h"
#include "tests/text/words_of.h"

namespace sluice::fuzz {
namespace {

using Ids = std::vector<TokenId>;

constexpr std::string_view kConfigMark = "CONFIG";
constexpr const char* kFixtures[] = {"tokenizers/llama3_style.json", "tokenizers/smollm_style.json",
                                     "tokenizers/qwen_style.json",   "tokenizers/neox_style.json",
                                     "tokenizers/every_option.json", "sentencepiece/words.json",
                                     "sentencepiece/phrases.json"};
constexpr std::string_view kProse =
    "It's 12345 ab  aab<s> a word,\r\n\t\t[R] <|eot_id|>e\u0323\u0301 ＜n＞ ﬁx 語🦩 ▁b</s> "
    "and THEY'LL see the ferry   leave at 9:30, which is long enough for a block of ASCII.";

// A tokenizer, and its merges without the stages around them.
struct Subject {
  Subject(std::shared_ptr<const Tokenizer> loaded, const TokenizerSpec& spec)
      : tokenizer(std::move(loaded)),
        vocabulary(spec),
        bpe(Bpe::Create(spec.model, vocabulary).value()) {}

  std::shared_ptr<const Tokenizer> tokenizer;
  Vocabulary vocabulary;
  Bpe bpe;
  std::unique_ptr<WordCache> cache = std::make_unique<WordCache>();
};

// Null if the file is refused.
std::unique_ptr<Subject> Load(std::string_view json) {
  const auto tokenizer = Tokenizer::FromJson(json);
  if (!tokenizer.ok()) return nullptr;
  return std::make_unique<Subject>(*tokenizer, ParseTokenizerJson(json).value());
}

void CheckShortCutsEqualPlainMerging(Subject& subject, std::string_view word, bool allow_special) {
  if (word.empty()) return;
  Ids plain(word.size());
  plain.resize(subject.bpe.Merge(word, allow_special, plain.data()));
  SLUICE_CHECK(subject.bpe.FewestTokens(word) <= plain.size());
  if (const auto whole = subject.bpe.FindWhole(word, allow_special)) plain = {*whole};

  WordEncoder encoder(subject.bpe, *subject.cache, word.size(), SIZE_MAX);
  encoder.set_allow_special(allow_special);
  const uint32_t bounds[] = {0, static_cast<uint32_t>(word.size())};
  encoder.AddWords({word, bounds});
  SLUICE_CHECK(std::move(encoder).Finish() == plain);
}

// The ids, or none if the file's pattern gives up on the text.
Ids CheckEncoding(Subject& subject, const std::string& text, size_t most_tokens) {
  const Tokenizer& tokenizer = *subject.tokenizer;
  const absl::StatusOr<Ids> limited = tokenizer.Encode(text, true, most_tokens);
  const absl::StatusOr<Ids> ids = tokenizer.Encode(text, true);
  if (!ids.ok()) return {};
  SLUICE_CHECK(ids->size() <= most_tokens ? limited == ids : absl::IsOutOfRange(limited.status()));
  SLUICE_CHECK(tokenizer.Encode(text, true, ids->size()) == ids);
  for (const TokenId id : tokenizer.Encode({text, {{0, text.size()}}}).value_or(Ids())) {
    SLUICE_CHECK(!tokenizer.IsSpecial(id));
  }
  CheckShortCutsEqualPlainMerging(subject, MarkSpaces(text), most_tokens % 2 == 0);
  CheckShortCutsEqualPlainMerging(subject, text, most_tokens % 2 == 0);
  return *ids;
}

// The fixtures' names have three bytes or more. The unknown token needs no name.
void CheckHalfMarkedText(const Tokenizer& tokenizer, const std::string& text) {
  MarkedText marked = {.text = text};
  for (size_t at = 0; at < text.size(); at += 2) marked.plain.push_back({at, at + 1});
  const Ids ids = tokenizer.Encode(marked).value();
  for (const TokenId id : ids) {
    SLUICE_CHECK(!tokenizer.IsSpecial(id) || tokenizer.Spelling(id) == "<unk>");
  }
}

void CheckStops(const std::vector<std::string>& pieces, std::string_view whole, size_t choice) {
  std::vector<std::string> stops;
  for (size_t i = 1; i <= 3; ++i) {
    stops.push_back(RepairUtf8(whole.substr(choice * i % (whole.size() + 1), 1 + i * i)));
  }
  size_t begin = whole.size();
  size_t end = SIZE_MAX;
  for (const std::string& stop : stops) {
    const size_t at = stop.empty() ? whole.npos : whole.find(stop);
    if (at == whole.npos || std::pair(at + stop.size(), at) >= std::pair(end, begin)) continue;
    begin = at;
    end = at + stop.size();
  }
  const bool include_stop = choice % 2 == 0;
  StopMatcher matcher(stops, include_stop);
  std::string shown;
  for (const std::string& piece : pieces) {
    const std::string released = matcher.Push(piece);
    SLUICE_CHECK(IsValidUtf8(released));
    shown += released;
  }
  SLUICE_CHECK(shown + matcher.Flush() == whole.substr(0, include_stop ? end : begin));
}

void CheckStreaming(const Subject& subject, const Ids& ids, size_t choice) {
  const bool skip_special_tokens = choice % 3 == 0;
  Detokenizer detokenizer(subject.tokenizer, {}, skip_special_tokens);
  std::vector<std::string> pieces;
  pieces.reserve(ids.size() + 1);
  for (const TokenId id : ids) pieces.push_back(detokenizer.Push(id));
  pieces.push_back(detokenizer.Flush());
  std::string whole;
  for (const std::string& piece : pieces) {
    SLUICE_CHECK(IsValidUtf8(piece));
    whole += piece;
  }
  SLUICE_CHECK(whole == subject.tokenizer->Decode(ids, skip_special_tokens));
  CheckStops(pieces, whole, choice);
}

void CheckScanner(std::string_view text, size_t choice) {
  static const auto* const kPairs = [] {
    auto* pairs = new std::vector<std::pair<PreTokenizer, PreTokenizer>>;
    for (const std::string pattern : {kGpt2Pattern, kLlama3Pattern, kQwenPattern, kDigitPattern}) {
      const PreTokenizerStep known = {.pattern = pattern};
      const PreTokenizerStep disguised = {.pattern = "(?:" + pattern + ")"};
      pairs->emplace_back(PreTokenizer::Create({&known, 1}).value(),
                          PreTokenizer::Create({&disguised, 1}).value());
    }
    return pairs;
  }();
  const auto& [by_scanner, by_pattern] = (*kPairs)[choice % kPairs->size()];
  const std::vector<char> exact(text.begin(), text.end());  // A string has bytes to spare.
  SLUICE_CHECK(test::WordsOf(by_scanner, {exact.data(), exact.size()}) ==
               test::WordsOf(by_pattern, text));
}

bool RunText(size_t fixture, size_t choice, std::string_view bytes) {
  static auto* const kSubjects = new std::unique_ptr<Subject>[std::size(kFixtures)];
  if (kSubjects[fixture] == nullptr) {
    kSubjects[fixture] = Load(DumpJson(test::LoadJson(test::FixturePath(kFixtures[fixture]))));
  }
  Subject& subject = *kSubjects[fixture];
  const Tokenizer& tokenizer = *subject.tokenizer;
  const std::string text = RepairUtf8(bytes);
  SLUICE_CHECK(tokenizer.Encode(bytes, false).ok() == (text == bytes));
  Ids ids = CheckEncoding(subject, text, choice);
  if (fixture == 0) {  // It has every byte and no normalizer.
    SLUICE_CHECK(tokenizer.Decode(ids, false) == "<|begin_of_text|>" + text);
  }
  CheckHalfMarkedText(tokenizer, text);
  CheckScanner(text, choice);
  for (const uint8_t byte : bytes.substr(0, 32)) ids.push_back(byte + choice % 4 * 256);
  CheckStreaming(subject, ids, choice);
  return true;
}

// An id in the millions is allowed, but its tables would take most of the search's time.
bool HasLongNumber(std::string_view text) {
  int digits = 0;
  return std::ranges::any_of(text, [&](char c) {
    digits = absl::ascii_isdigit(c) ? digits + 1 : 0;
    return digits > 4;
  });
}

bool RunFile(std::string_view json) {
  const std::unique_ptr<Subject> subject = HasLongNumber(json) ? nullptr : Load(json);
  if (subject == nullptr) return false;
  const TokenId size = subject->tokenizer->size();
  Ids ids = {-1, size};
  for (TokenId id = std::max(0, size - 40); id < size; ++id) ids.push_back(id);
  CheckStreaming(*subject, ids, json.size());
  const std::string text = subject->tokenizer->Decode(ids, false).append(kProse);
  CheckStreaming(*subject, CheckEncoding(*subject, text, json.size() % 16), json.size());
  return true;
}

bool RunModel(std::string_view input) {
  const size_t mark = input.find(kConfigMark);
  absl::StatusOr<Json> config =
      ParseJson(mark == input.npos ? "{}" : input.substr(mark + kConfigMark.size()));
  if (!config.ok() || !config->is_object()) return false;
  const Json added_tokens = config->value("added_tokens", Json());
  const auto json = ConvertSentencePieceModel(input.substr(0, mark), added_tokens, *config);
  if (!json.ok()) return false;
  SLUICE_CHECK(ParseJson(*json).ok());
  return RunFile(*json);
}

// A fixture's stages around a vocabulary that is short enough to mutate.
Json SmallFile(const char* fixture) {
  Json file = test::LoadJson(test::FixturePath(fixture));
  const std::string space = file["model"]["byte_fallback"] == true ? "▁" : "Ġ";
  Json& vocab = file["model"]["vocab"] = Json::object();
  for (const std::string& spelling :
       std::vector<std::string>{"<unk>", "a", "b", "ab", space, space + "a", "<", "s", ">", "<s"}) {
    const size_t id = vocab.size();
    vocab[spelling] = id;
  }
  file["model"]["merges"] = Json::array({"a b", "< s", Json::array({space, "a"})});
  Json& added = file["added_tokens"];
  if (added.size() > 12) added.erase(added.begin() + 4, added.end());
  return file;
}

std::string Field(char tag, const std::string& bytes) {
  return std::string{tag, static_cast<char>(bytes.size())} + bytes;
}

std::string SmallModel() {
  std::string model;
  float score = 0;
  const std::pair<const char*, char> pieces[] = {
      {"<unk>", 2}, {"<s>", 3}, {"</s>", 3}, {"<0x0A>", 6}, {"▁a", 1},
      {"ab", 1},    {"▁", 1},   {"a", 1},    {"b", 1},      {"[R]", 4}};
  for (const auto& [spelling, type] : pieces) {
    const auto bits = std::bit_cast<std::array<char, 4>>(score--);
    model += Field('\x0A', Field('\x0A', spelling) + '\x15' +
                               std::string(bits.data(), bits.size()) + '\x18' + type);
  }
  return model + Field('\x12', "\x18\x02") + Field('\x1A', {'\x20', '\0'});
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds = {SmallModel(),
                                    SmallModel().append(kConfigMark).append(R"({"legacy": false,
        "add_eos_token": true, "pad_token": {"content": "b"}, "added_tokens": {"<p>": 11},
        "added_tokens_decoder": {"12": {"content": "<x>", "special": true, "rstrip": true}}})")};
  for (size_t i = 0; i < std::size(kFixtures); ++i) {
    seeds.push_back(DumpJson(SmallFile(kFixtures[i])));
    for (const char choice : {'\x01', '\x06', '\xFF', '\xF0'}) {
      seeds.push_back(std::string{static_cast<char>(i), choice}.append(kProse));
    }
  }
  Json with_bytes = SmallFile("sentencepiece/words.json");
  for (int byte = 0; byte < 256; ++byte)
    with_bytes["model"]["vocab"][SpellByteToken(byte)] = 10 + byte;
  seeds.push_back(DumpJson(with_bytes));
  return seeds;
}

std::vector<std::string> Words() {
  return {"<|im_end|>",
          "<|eot_id|>",
          "<mask>",
          "</s>",
          "<n>",
          "[L]",
          "[R]",
          "word",
          "▁",
          "Ġ",
          "'ll",
          "'ſ",
          "\r\n",
          "\u0301",
          "\u0323",
          "\u0338",
          "\uFDFA",
          "\u1100\u1161\u11A8",
          "\u3000",
          "\u0085",
          "٣",
          "🦩",
          "                ",
          "true",
          "false",
          "null",
          "NFKC",
          "Removed",
          "Contiguous",
          "MergedWithNext",
          "MergedWithPrevious",
          R"(\\p{L})",
          R"(\\u0041)",
          R"(\\x{41})",
          R"(\\w)",
          "(?<=",
          "(?i)",
          "{1,3}",
          "[^",
          R"({"type":"Metaspace","replacement":"▁"},)",
          R"("prepend_scheme":"first",)",
          R"({"type":"Digits"},)",
          R"("normalized":true,)",
          R"("unk_token":"a",)",
          R"("":3,)"};
}

bool Run(std::string_view input) {
  if (input.size() < 2) return false;
  if (input[0] == '{') return RunFile(input);
  if (input[0] == '\n') return RunModel(input);
  return RunText(static_cast<uint8_t>(input[0]) % std::size(kFixtures),
                 static_cast<uint8_t>(input[1]), input.substr(2));
}

}  // namespace sluice::fuzz
