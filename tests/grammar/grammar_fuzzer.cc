// An input's first byte says whether the rest is a schema, a regex or GBNF. What the router's check
// accepts must compile, and following its masks must lead only to answers of the right kind.

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <random>

#include "engine/base/check.h"
#include "engine/base/json.h"
#include "engine/grammar/grammar_rules.h"
#include "engine/grammar/matcher.h"
#include "engine/text/synthetic_vocabulary.h"
#include "engine/text/utf8.h"
#include "tests/fuzz/fuzzer.h"

namespace sluice::fuzz {
namespace {

using Kind = Grammar::Kind;

constexpr int kVocabSize = 270;  // The bytes, under their own values, and a few words.
constexpr int64_t kSteps = 500'000;
constexpr size_t kMostCompiledRuleBytes = 6000;
constexpr int kWalks = 3;
constexpr int kFreeTokens = 12;  // After these a walk closes what it can.
constexpr int kMostTokens = 40;

const Tokenizer& Bytes() {
  static const auto tokenizer = *Tokenizer::FromJson(SyntheticTokenizerJson(kVocabSize, {}));
  return *tokenizer;
}

// Whether PCRE2 reads both as Python does.
bool IsCommon(std::string_view pattern, std::string_view text) {
  constexpr std::string_view kApart[] = {"{,", "{ ", ", ", " ,",  " }",
                                         "[:", "[.", "[=", "\\v", "\\Z"};
  return text.find("\u180E") == text.npos &&
         std::ranges::all_of(kApart, [&](auto each) { return pattern.find(each) == pattern.npos; });
}

// False too where PCRE2 refuses the pattern or gives up.
bool FailsToMatch(const std::string& pattern, const std::string& text) {
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED | PCRE2_ENDANCHORED |
                                PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_POSSESS |
                                PCRE2_NO_START_OPTIMIZE;
  const std::string bounded = "(*LF)(*LIMIT_MATCH=20000)" + pattern;
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(bounded.data()), bounded.size(),
                                   kOptions, &error, &offset, nullptr);
  if (code == nullptr) return false;
  pcre2_match_data* data = pcre2_match_data_create(1, nullptr);
  const int result = pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0,
                                 data, nullptr);
  pcre2_match_data_free(data);
  pcre2_code_free(code);
  return result == PCRE2_ERROR_NOMATCH;
}

void CheckAnswer(const Grammar& grammar, const std::string& text) {
  SLUICE_CHECK(IsValidUtf8(text));
  if (grammar.kind == Kind::kJsonSchema) SLUICE_CHECK(ParseJson(text).ok());
  if (grammar.kind == Kind::kRegex && IsCommon(grammar.text, text)) {
    SLUICE_CHECK(!FailsToMatch(grammar.text, text));
  }
}

void Walk(const Grammar& grammar, const CompiledGrammar& compiled, std::minstd_rand& random) {
  Matcher matcher(compiled, /*drops_first_space=*/false);
  std::vector<uint32_t> mask;
  const auto allowed = [&](TokenId id) { return (mask[id / 32] >> id % 32 & 1) != 0; };
  std::string text;
  for (int count = 0; count < kMostTokens; ++count) {
    const absl::StatusOr<bool> may_end = matcher.FillMask(mask);
    SLUICE_CHECK(may_end.ok());
    if (*may_end) CheckAnswer(grammar, text);
    std::vector<TokenId> options;
    for (const unsigned char closer : {'}', ']', '"'}) {
      if (count >= kFreeTokens && options.empty() && allowed(closer)) options.push_back(closer);
    }
    if (options.empty()) {
      for (TokenId id = 0; id < kVocabSize; ++id) {
        if (allowed(id)) options.push_back(id);
      }
    }
    SLUICE_CHECK(*may_end || !options.empty());
    if (options.empty()) return;
    const TokenId id = options[random() % options.size()];
    SLUICE_CHECK(matcher.Accept(id).ok());
    text += Bytes().TokenBytes(id);
  }
}

}  // namespace

std::vector<std::string> Seeds() {
  return {
      R"(s{"properties":{"a":{"type":"null"},"b":{"enum":[1,"é",[true]]}},"required":["b"]})",
      R"(s{"type":"string","pattern":"^[a-c\"]+x?$","minLength":2,"maxLength":6})",
      R"(s{"type":["string","boolean"],"minLength":5,"maxLength":9})",
      R"(s{"format":"ipv4"})",
      R"(s{"type":"integer","minimum":-7,"exclusiveMaximum":120,"multipleOf":3})",
      R"(s{"minimum":0.5,"maximum":2,"enum":[0,1,1.5,"a"]})",
      R"(s{"prefixItems":[{"const":0}],"items":{"type":"boolean"},"minItems":2,"maxItems":3})",
      R"(s{"items":{"enum":["a","b"]},"uniqueItems":true})",
      R"(s{"$defs":{"n":{"items":{"$ref":"#"}}},"anyOf":[{"$ref":"#/$defs/n"},{"const":1}]})",
      R"(s{"oneOf":[{"properties":{"k":{"const":1}}},{"properties":{"k":{"const":2}}}],"type":"object"})",
      R"(s{"allOf":[{"required":["a"]},{"additionalProperties":{"type":"null"}}],"maxProperties":2})",
      R"(s{"propertyNames":{"maxLength":2},"patternProperties":{"^x":{"const":""}}})",
      R"(r^-?\d+(\.\d{1,2})?$)",
      R"(r(?=.*b)(?!a+$)[^\Wc-z]{2,4})",
      R"(R(?P<x>é|[]\-^]|\x41\s)*?🦩|\S{5,7})",
      R"(r[à-ヿ]{6,}|a\n.)",
      "groot ::= sum \"=\"\nsum ::= sum [-+] n | n # Left.\nn ::= [1-9] [0-9]{0,2} | \"\\u03c0\"+",
      R"(Groot ::= ("a" | [^\x00-z] .)* ("<" root ">")?)"};
}

std::vector<std::string> Words() {
  std::vector<std::string> words = {
      "(?:",   "(?=",   "(?!",         "{2,}", "{0,5}",   "[^",     "\\d",        "\\W",
      "\\s",   "\\x00", "\\U0010FFFF", "\\A",  "\\ud7ff", "::=",    "root",       "\"\"",
      "[]",    "()",    "|",           "*",    "$",       "\u0800", "{}",         "true",
      "false", "null",  "1e30",        "-0.0", "1e-30",   "0",      "\"string\"", "\"object\""};
  for (const char* member : {R"("type":"number",)",
                             R"("$ref":"#",)",
                             R"("anyOf":[{},false],)",
                             R"("allOf":[{}],)",
                             R"("oneOf":[{}],)",
                             R"("enum":[],)",
                             R"("const":null,)",
                             R"("items":[],)",
                             R"("additionalItems":false,)",
                             R"("additionalProperties":false,)",
                             R"("required":["x"],)",
                             R"("minProperties":1,)",
                             R"("maxItems":0,)",
                             R"("minLength":6,)",
                             R"("maxLength":7,)",
                             R"("exclusiveMinimum":true,)",
                             R"("maximum":-1.25,)",
                             R"("multipleOf":20,)",
                             R"("pattern":"a",)",
                             R"("format":"uuid",)",
                             R"("propertyNames":{"enum":["a"]},)",
                             R"("uniqueItems":true,)",
                             R"("$id":"",)"}) {
    words.emplace_back(member);
  }
  return words;
}

bool Run(std::string_view input) {
  constexpr std::string_view kLetters = "srgSRG";
  constexpr Kind kKinds[] = {Kind::kJsonSchema, Kind::kRegex, Kind::kGbnf};
  const size_t letter = input.empty() ? kLetters.npos : kLetters.find(input[0]);
  if (letter == kLetters.npos) return false;
  const Grammar given = {kKinds[letter % 3], std::string(input.substr(1))};
  // Beside tools, a format is one choice among others.
  const Grammar grammar = letter < 3 ? given : Grammar{.kind = Kind::kOneOf, .parts = {given}};

  const absl::StatusOr<std::string> rules = WriteRules(grammar, {.steps = kSteps});
  if (!rules.ok()) {
    SLUICE_CHECK(absl::IsInvalidArgument(rules.status()));
    return false;
  }
  if (rules->size() > kMostCompiledRuleBytes) return true;

  static const auto vocabulary = NewMatcherVocabulary(Bytes(), kVocabSize);
  const auto compiled = CompiledGrammar::Begin(grammar, vocabulary);
  SLUICE_CHECK(compiled.ok());
  while (!(*compiled)->done()) SLUICE_CHECK((*compiled)->Step().ok());
  std::minstd_rand random(std::hash<std::string_view>()(input));
  for (int walk = 0; walk < kWalks; ++walk) Walk(given, **compiled, random);
  return true;
}

}  // namespace sluice::fuzz
