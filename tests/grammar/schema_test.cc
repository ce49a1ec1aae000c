// What schemas allow and refuse. tests/e2e/test_structured.py checks answers against a validator.

#include <gmock/gmock.h>

#include "absl/strings/str_format.h"
#include "engine/base/json.h"
#include "engine/grammar/schema_check.h"
#include "tests/grammar/matching.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

using Texts = std::vector<std::string>;

void ExpectLanguage(const std::string& schema, const Texts& allowed, const Texts& forbidden) {
  const Matching matching(Schema(schema));
  for (const std::string& text : allowed) EXPECT_TRUE(matching.Allows(text)) << schema << text;
  for (const std::string& text : forbidden) EXPECT_FALSE(matching.Allows(text)) << schema << text;
}

absl::Status Check(const std::string& schema) { return CheckGrammar(Schema(schema), "it"); }

TEST(SchemaTest, AnyValue) {
  ExpectLanguage("{}",
                 {"null", "-1.5e10", R"("é\u00e9\ud83e\udda9\n")",
                  R"({"a": [1, {"b":true}], "": {}})", "[\n  1,\n\t2\n]", "[ ]"},
                 {"", " 1", "1 ", "01", "[1,]", "{a:1}", "\"\n\"", R"("\ud83e")", R"("\x41")",
                  "NaN", "[1,  2]", "[\n\n1]"});
}

TEST(SchemaTest, PropertiesComeInOrderAndOptionalOnesMayBeLeftOut) {
  ExpectLanguage(
      R"({"properties": {"a": {"type": "null"}, "b": {"const": 1}, "c": true}, "required": ["b"]})",
      {R"({"b": 1})", R"({"a": null, "b": 1})", R"({"b": 1, "c": []})"},
      {"{}", R"({"a": null})", R"({"a": null, "c": 1})", R"({"b": 1, "d": 1})", R"({"b": 1,})",
       "1"});
}

TEST(SchemaTest, AnAdditionalKeyIsNeverANamedOne) {
  ExpectLanguage(
      R"({"properties": {"name": {"type": "string"}, "nap": false}, "additionalProperties": {"type": "integer"}})",
      {R"({"name": "x", "nam": 1, "names": 2, "é": 3, "": 4})", R"({"other": 1})"},
      {R"({"name": 1})", R"({"name": "x", "name": 1})", R"({"nap": 1})", R"({"n\u0061me": 1})"});
}

TEST(SchemaTest, APatternIsSearchedForAndMeetsTheLengths) {
  ExpectLanguage(R"({"pattern": "\\d\\d", "maxLength": 4})", {R"("a12")", R"("\"12\\")"},
                 {R"("1a2")", R"("ab123")", R"(""12")"});
  ExpectLanguage(R"({"pattern": "^[a-z]+$", "minLength": 6, "maxLength": 300})",
                 {R"("abcdef")", '"' + std::string(300, 'a') + '"'},
                 {R"("abcde")", R"("abcdeF")", '"' + std::string(301, 'a') + '"'});
  ExpectLanguage(R"({"minLength": 5, "maxLength": 5})", {R"("🦩鱻éa ")"},
                 {R"("🦩🦩")", R"("abcdef")"});
}

TEST(SchemaTest, DatesAreThoseOfTheCalendar) {
  ExpectLanguage(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")", R"("1999-12-31")"},
                 {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")", R"("0000-01-01")"});
}

TEST(SchemaTest, BoundsAgreeWithArithmetic) {
  for (const double bound : {-10.25, -1.0, -0.5, 0.0, 0.75, 9.0, 10.5}) {
    for (const std::string keyword :
         {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
      const Matching matching(Schema(absl::StrFormat(R"({"%s": %g})", keyword, bound)));
      for (int quarters = -48; quarters <= 48; ++quarters) {
        const double value = quarters / 4.0;
        const bool within =
            value == bound ? keyword[0] == 'm' : (value > bound) == keyword.ends_with("inimum");
        EXPECT_EQ(matching.Allows(absl::StrFormat("%g", value)), within)
            << keyword << bound << " " << value;
        EXPECT_EQ(matching.Allows(absl::StrFormat("%.3f", value)), within)
            << keyword << bound << " " << value;
      }
    }
  }
  // This is 0.1 once it is a double.
  ExpectLanguage(R"({"exclusiveMinimum": 0.1})", {"0.10000000000001"},
                 {"0.10000000000000001", "1e-5"});
}

TEST(SchemaTest, MultiplesAgreeWithArithmetic) {
  for (const int step : {1, 7, 10, 25, 60, 300}) {
    const Matching matching(Schema(absl::StrFormat(R"({"multipleOf": %d, "maximum": 600})", step)));
    for (int value = -310; value <= 910; value += 5) {
      EXPECT_EQ(matching.Allows(std::to_string(value)), value % step == 0 && value <= 600)
          << step << " " << value;
    }
  }
}

TEST(SchemaTest, KeywordsBesideAnEnumAReferenceOrAUnionCount) {
  ExpectLanguage(
      R"({"enum": ["a", "long", 1, 7, null], "type": ["string", "integer"], "maxLength": 2, "minimum": 5})",
      {R"("a")", "7"}, {R"("long")", "1", "null"});
  ExpectLanguage(R"({"enum": [{"a": [1, "x"]}, {"a": [1, "y"]}, {"b": [1, "x"]}, {"a": [1]}, 2],
                     "const": {"a": [1.0, "x"]}})",
                 {R"({"a":[1,"x"]})"},
                 {R"({"a":[1,"y"]})", R"({"b":[1,"x"]})", R"({"a":[1]})", "2"});
  ExpectLanguage(R"({"$defs": {"n": {"type": "integer", "minimum": 3}}, "$ref": "#/$defs/n",
                     "anyOf": [{"maximum": 4}, {"const": 9}, {"type": "string"}]})",
                 {"3", "4", "9"}, {"2", "5", R"("")"});
  ExpectLanguage(
      R"({"allOf": [{"properties": {"a": true}, "additionalProperties": false}, {"properties": {"b": true}}]})",
      {R"({"a": 1})"}, {R"({"a": 1, "b": 1})"});
}

TEST(SchemaTest, AOneOfLeavesOutWhatTwoOptionsWouldAccept) {
  ExpectLanguage(R"({"oneOf": [{"type": "object", "properties": {"kind": {"const": "a"}}},
                               {"type": "object", "properties": {"kind": {"const": "b"}}}]})",
                 {R"({"kind": "a"})", R"({"kind": "b"})"}, {"{}"});
  ExpectLanguage(
      R"({"properties": {"a": true, "b": true}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
      {R"({"a": 1})", R"({"b": 1})"}, {"{}", R"({"a": 1, "b": 1})"});
}

TEST(SchemaTest, NoTokenLeadsIntoABranchThatCannotEnd) {
  ExpectLanguage(
      R"({"properties": {"loop": {"$ref": "#/$defs/loop"}, "none": {"minimum": 2, "maximum": 1}},
                     "$defs": {"loop": {"properties": {"x": {"$ref": "#/$defs/loop"}}, "required": ["x"]}}})",
      {"{}"}, {});
  const Matching matching(
      Schema(R"({"items": {"type": "string", "minLength": 3, "maxLength": 2}})"));
  for (int seed = 0; seed < 20; ++seed) {
    EXPECT_EQ(ParseJson(matching.tokenizer().Decode(matching.Wander(seed), false)).value(),
              Json::array());
  }
}

TEST(SchemaTest, RefusalsNameTheKeywordAndItsPath) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"properties": {"a/b": {"items": {"not": {}}}}})",
       R"(it: "not" at #/properties/a~1b/items is not supported.)"},
      {R"({"anyOf": [true, {"if": {}}]})", R"("if" at #/anyOf/1 )"},
      {R"({"uniqueItems": true})", R"("uniqueItems" at # )"},
      {R"({"enum": [1, 12345678901234567890123]})", R"("enum" at # )"},
      {R"({"const": {"a": -12345678901234567890123}})", R"("const" at # )"},
      {R"({"multipleOf": 0.01})", R"("multipleOf" at # )"},
      {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", R"("oneOf" at # )"},
      {R"({"pattern": "(a)\\1"})", R"("pattern" at # cannot be used: \1 is not supported)"},
      {R"({"minProperties": 2})", R"("minProperties" at # )"},
      {R"({"minLength": -1})", R"("minLength" at # must be)"},
      {R"({"type": "text"})", R"("type" at # must be)"},
      {R"({"required": true})", R"("required" at # must be)"},
      {R"({"$ref": "other.json"})", R"("$ref" at # must point into this schema)"},
      {R"({"$ref": "#/$defs/absent"})", "points at no schema"},
      {R"({"anyOf": [{"$ref": "#"}]})", "leads back to itself"},
      {R"({"enum": [[1]], "minItems": 2})", R"("enum" at # )"},
      {R"({"properties": {"a": {}}, "patternProperties": {"a": false}})",
       R"("patternProperties" at # )"},
      {R"({"type": "integer", "minimum": 0.2, "maximum": 0.8})", "no answer can satisfy it"},
      {"[]", "must be an object"}};
  for (const auto& [schema, message] : cases)
    EXPECT_THAT(Check(schema), FailsWith(message)) << schema;
}

TEST(SchemaTest, AnnotationsAndWhatTheyHoldAreIgnored) {
  ASSERT_OK(Check(
      R"({"$schema": "x", "title": "", "default": {"not": 1}, "examples": [{"if": 1}], "x-y": 1,
                      "format": "password", "properties": {"not": {"description": null}}})"));
}

TEST(SchemaTest, ALongChainOfReferencesTakesNoStack) {
  constexpr int kLinks = 1500;
  Json schema = {{"$ref", "#/$defs/0"}};
  for (int i = 0; i < kLinks; ++i) {
    schema["$defs"][std::to_string(i)] = {
        {"items", {{"$ref", "#/$defs/" + std::to_string((i + 1) % kLinks)}}}};
  }
  EXPECT_TRUE(Matching(Schema(DumpJson(schema))).Allows("[[[]], []]"));
}

}  // namespace
}  // namespace sluice::test
