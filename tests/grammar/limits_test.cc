// Grammars at and past each limit, and those that could take far more work than their size.

#include "engine/base/limits.h"

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "engine/grammar/schema_check.h"
#include "tests/grammar/matching.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

using absl::StrCat;

constexpr char kTooManySteps[] = "over 50000000 steps";

absl::Status Check(const Grammar& grammar) { return CheckGrammar(grammar, "it"); }

// `count` items with `separator` between them. Each has its number in place of every @.
std::string Numbered(std::string_view item, int count, std::string_view separator = ",") {
  std::string text;
  for (int i = 0; i < count; ++i) {
    if (i > 0) text += separator;
    for (const char next : item) text += next == '@' ? std::to_string(i) : std::string{next};
  }
  return text;
}

std::string Padded(const std::string& start, char filler, const std::string& end, size_t bytes) {
  return start + std::string(bytes - start.size() - end.size(), filler) + end;
}

void ExpectLimit(size_t limit, const std::function<Grammar(size_t)>& of_size,
                 const std::string& refusal) {
  UnderCaps({}, [&] {
    EXPECT_EQ(Check(of_size(limit)), absl::OkStatus());
    EXPECT_THAT(Check(of_size(limit + 1)), FailsWith(refusal));
  });
}

void ExpectRefused(const Grammar& grammar, const std::string& refusal) {
  UnderCaps({}, [&] { EXPECT_THAT(Check(grammar), FailsWith(refusal)); });
}

void ExpectCompiled(const Grammar& grammar, const std::string& allowed, const std::string& not_so) {
  UnderCaps({}, [&] {
    const Matching matching(grammar);
    EXPECT_TRUE(matching.Allows(allowed));
    EXPECT_FALSE(matching.Allows(not_so));
  });
}

TEST(GrammarLimits, Bytes) {
  ExpectLimit(
      kMaxSchemaBytes, [](size_t n) { return Schema(Padded("{", ' ', "}", n)); },
      "the limit is 1048576");
  ExpectLimit(
      kMaxGbnfBytes, [](size_t n) { return Gbnf(Padded("root ::= \"", 'a', "\"", n)); },
      "the limit is 262144");
  ExpectLimit(
      kMaxRegexBytes, [](size_t n) { return Regex(Padded("[", 'a', "]", n)); },
      "the limit is 65536");
}

TEST(GrammarLimits, Depth) {
  const auto nested = [](size_t n) { return std::string(n, '(') + "[a]" + std::string(n, ')'); };
  ExpectLimit(kMaxGroupDepth, [&](size_t n) { return Regex(nested(n)); }, "nest over 64 deep");
  ExpectLimit(
      kMaxGroupDepth, [&](size_t n) { return Gbnf("root ::= " + nested(n)); }, "nest over 64 deep");
  const auto lists = [](size_t n) {
    return Schema(Numbered(R"({"items":)", static_cast<int>(n), "") + "true" + std::string(n, '}'));
  };
  ExpectLimit(kMaxJsonDepth, lists, "more than 128 levels");
}

TEST(GrammarLimits, Rules) {
  // Besides one for each repetition there is root, and two that frame it.
  ExpectLimit(
      kMaxGrammarRules, [](size_t n) { return Gbnf(StrCat("root ::= [a]{", n - 3, "}")); },
      "over 16384 rules");
  ExpectRefused(Gbnf("root ::= [a]{99999999999}"), "over 16384 rules");
  ExpectRefused(
      Schema(R"({"pattern": "^(ab)*$", "maxLength": 1000000})"),
      R"("maxLength" at # makes the schema too large to enforce, as it needs over 16384)");
  ExpectRefused(Of(Grammar::Kind::kOneOf, {2, Text(std::string(1 << 19, 'a'))}),
                "over 1048576 bytes of rules");
}

TEST(GrammarLimits, Patterns) {
  ExpectLimit(
      16'384, [](size_t n) { return Regex(StrCat("a{", n - 1, "}")); }, "over 16384 states");
  ExpectRefused(Regex("(a|b)*a(a|b){40}"), "over 16384 states");
  ExpectRefused(Regex("(a{999}){999}"), "over 100000 terms");
  ExpectRefused(Regex("(((){9999}){9999}){9999}"), kTooManySteps);
}

TEST(GrammarLimits, Keywords) {
  ExpectLimit(
      1024, [](size_t n) { return Schema(StrCat(R"({"minItems":)", n, "}")); },
      R"("minItems" at # is supported up to 1024)");
  ExpectRefused(Schema(R"({"minItems": 1e30})"), "up to 1024");
  ExpectLimit(
      1'000'000, [](size_t n) { return Schema(StrCat(R"({"multipleOf":)", n, "}")); },
      "from 1 to a million");
  ExpectRefused(Schema(R"({"multipleOf": 999999})"), R"("multipleOf" at # makes the schema too)");
  const auto parts = [](size_t n) {
    return Schema(StrCat(R"({"allOf":[)", Numbered("{}", static_cast<int>(n) - 1), "]}"));
  };
  ExpectLimit(128, parts, "over 128 schemas for one value");
}

TEST(GrammarGrowth, ReferencesThatGoRound) {
  ExpectRefused(Schema(R"({"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#"}]}}})"),
                "leads back to itself");
  ExpectRefused(Schema(R"({"oneOf": [{"$ref": "#"}, {"$ref": "#"}]})"), "leads back to itself");
}

TEST(GrammarGrowth, UnionsThatMultiply) {
  for (const std::string kind : {"anyOf", "oneOf"}) {
    const std::string choice = "{\"" + kind + R"(":[{"required":["a@"]},{"required":["b@"]}]})";
    ExpectRefused(Schema(StrCat(R"({"allOf":[)", Numbered(choice, 40), "]}")), kTooManySteps);
  }
}

// Each is small, and would keep a router's thread for minutes if its work were not counted.
TEST(GrammarGrowth, WorkThatWritesNoRules) {
  ExpectRefused(Gbnf(StrCat("root ::= ([] ", Numbered(".", 100'000, ""), "){16000}")),
                kTooManySteps);
  const auto each_property_is_all_of = [](const std::string& part, const std::string& beside) {
    return Schema(StrCat(R"({"part":)", part, R"(,"all":{)", beside, R"(,"allOf":[)",
                         Numbered(R"({"$ref":"#/part"})", 60), R"(]},"properties":{)",
                         Numbered(R"("p@":{"$ref":"#/all"})", 3000), "}}"));
  };
  ExpectRefused(each_property_is_all_of(StrCat(R"({"const":[)", Numbered("1", 300'000), "]}"),
                                        R"("type":"null")"),
                kTooManySteps);
  ExpectRefused(each_property_is_all_of(R"({"multipleOf":1})",
                                        StrCat(R"("multipleOf":1,"anyOf":[{"maximum":9e9}],)",
                                               R"("enum":[)", Numbered("@.5", 50'000), "]")),
                kTooManySteps);
}

TEST(GrammarGrowth, LargeSchemasOfAPlainKind) {
  ExpectCompiled(Schema(StrCat(R"({"enum":[)", Numbered(R"("name @")", 5000), "]}")),
                 R"("name 4999")", R"("name 5000")");
  UnderCaps({}, [] {
    EXPECT_EQ(Check(Schema(StrCat(R"({"enum":[)", Numbered("@", 100'000), "]}"))),
              absl::OkStatus());
    EXPECT_EQ(Check(Schema(StrCat(R"({"properties":{)", Numbered(R"("p@":true)", 8000), "}}"))),
              absl::OkStatus());
  });
}

// XGrammar would copy the one rule's alternatives into each of the other's.
TEST(GrammarGrowth, ARuleThatStartsManyAlternatives) {
  ExpectCompiled(Gbnf(StrCat("root ::= ", Numbered(R"(a "y@")", 3000, "|"),
                             "\na ::= ", Numbered(R"("x@")", 3000, "|"))),
                 "x17y2999", "x17y3000");
}

// XGrammar would go over both texts for each byte that they share.
TEST(GrammarGrowth, AlternativesWithALongCommonStart) {
  const std::string start(20'000, '.');
  ExpectCompiled(Of(Grammar::Kind::kOneOf, {Text(start + "a"), Text(start + "b")}), start + "b",
                 "..a");
}

}  // namespace
}  // namespace sluice::test
