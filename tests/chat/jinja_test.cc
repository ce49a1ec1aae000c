// What Jinja itself cannot tell us: origins, limits and the wording of errors.

#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "router/chat/jinja/parser.h"
#include "tests/chat/rendering.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"

namespace sluice::test {
namespace {

absl::StatusOr<std::string> Render(std::string_view source) {
  return RenderMarked(source, InputWithVariables(Json::parse(R"({
    "s": "aé b", "lines": "x\ny", "format": "<%s{}>", "d": {"k": ["v\n", 1]}})")));
}

std::string Repeat(std::string_view text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) repeated += text;
  return repeated;
}

TEST(JinjaOrigin, FollowsEachByteThroughExpressions) {
  const std::pair<std::string, std::string> cases[] = {
      {"'<' + s + '>'", "<«aé b»>"},
      {"s ~ 1 ~ s ~ s", "«aé b»1«aé baé b»"},
      {"('<' + s) * 2", "<«aé b»<«aé b»"},
      {"('<<' + s + '>>')[1:-1]", "<«aé b»>"},
      {"('<' + s)[::-1]", "«b éa»<"},
      {"('<' + s)[0] + ('<' + s)[2]", "<«é»"},
      {"('x' + s) | upper", "X«AÉ B»"},
      {"(s + 'x y').title()", "«Aé B»x Y"},
      {"(' a' + s + '> ') | trim(' a')", "«é b»>"},
      {"s | replace('é', '<e>')", "«a»<e>« b»"},
      {"'<x>'.replace('x', s)", "<«aé b»>"},
      {"('<' + s + '>').split() | join('|')", "<«aé»|«b»>"},
      {"('<' + s + '>').rsplit('é') | join('|')", "<«a»|« b»>"},
      {"s.partition(' ') | join('|')", "«aé»|« »|«b»"},
      {"s.join(['<', '>'])", "<«aé b»>"},
      {"('<' + s) | list | sort | join", "« »<«abé»"},
      {"[s, 'x'] | map('upper') | select | join", "«AÉ B»X"},
      {"lines | indent(1)", "«x»\n «y»"},
      {"s | center(6)", " «aé b» "},
      {"(format + '<') | escape", "«&lt;%s{}&gt;»&lt;"},
      {"'<%5s>' % s", "< «aé b»>"},
      {"'<{}>'.format(s)", "<«aé b»>"},
      {"format % 'x'", "«<»x«{}>»"},
      {"format.format('x')", "«<%s»x«>»"},
      {"strftime_now(s)", "«aé b»"},
      {"d | tojson", R"({"«k»": ["«v\n»", 1]})"},
      {"{'x': s} | tojson(ensure_ascii=true)", R"({"x": "«a\u00e9 b»"})"},
      {"d", R"({'«k»': ['«v\n»', 1]})"},
      {"d | first", "«k»"},
      {"(d | dictsort)[0][0]", "«k»"},
      {"{'aé b': '<x>'}[s]", "<x>"},
  };
  for (const auto& [expression, expected] : cases) {
    EXPECT_EQ(OrError(Render("{{ " + expression + " }}")), expected) << expression;
  }
}

TEST(JinjaOrigin, FollowsEachByteThroughBlocks) {
  EXPECT_EQ(OrError(Render("{% macro m(x) %}<{{ x }}>{% endmacro %}{{ m(s) | upper }}")),
            "<«AÉ B»>");
  EXPECT_EQ(OrError(Render("{% set x %}<{{ s }}>{% endset %}{{ x[:2] }}")), "<«a»");
  EXPECT_EQ(OrError(Render("{% filter trim %} <{{ s }} {% endfilter %}")), "<«aé b»");
  EXPECT_EQ(OrError(Render("{% for c in s[:2] %}{{ c }},{% endfor %}")), "«a»,«é»,");
}

TEST(JinjaText, CountsEachInvalidByteAsACharacter) {
  const ChatInput input = InputWithVariables({{"s", " \xFF\xC3 \xE2\x82"}});
  EXPECT_EQ(OrError(RenderMarked("{{ s | length }}{{ s[::-1] | trim }}", input)),
            "6«\x82\xE2 \xC3\xFF»");
}

TEST(JinjaErrors, NameTheLineAndTheCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"\n\n{{ 1 + }}", "line 3: expected an expression but found '}}'"},
      {"{# a\nb #}\n{{ s\n| nonesuch\n}}", "line 4: unknown filter 'nonesuch'"},
      {"\r\n{{ s is nonesuch }}", "line 2: unknown test 'nonesuch'"},
      {"{% if s %}\n", "expected 'endif' but found the end of the template"},
      {"\n{% include 'a' %}", "line 2: unknown or misplaced tag 'include'"},
      {"\n{{ 'a\n\n", "line 2: the string is not closed"},
      {"{% for x in s recursive %}{% endfor %}", "recursive loops are not supported"},
      {"{% macro m() %}\n{{ d.age.x }}{% endmacro %}\n{{ m() }}", "line 2: 'age' is undefined"},
      {"{{ s + d }}", "line 1: 'str' object cannot be added to 'dict'"},
      {"{{ d.k.append(1) }}", "cannot be changed by a template"},
      {"{% set ns = namespace() %}{% for x in [1] %}{% macro m() %}{% endmacro %}"
       "{% set ns.m = m %}{% endfor %}{{ ns.m() }}",
       "m() is called outside the block that defined it"},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_THAT(Render(source), FailsWith(message)) << source;
  }
}

TEST(JinjaErrors, ATemplateCutAnywhereParsesOrNamesALine) {
  const Json fixture = LoadJson(FixturePath("chat/language.json"));
  for (const Json& example : fixture["cases"]) {
    for (std::string source = example["source"]; !source.empty(); source.pop_back()) {
      const absl::Status status = jinja::Parse(source).status();
      if (status.ok()) continue;
      ASSERT_THAT(status, FailsWith("line ")) << source;
    }
  }
}

TEST(JinjaLimits, SourceSize) {
  EXPECT_THAT(Render(std::string((1 << 20) + 1, 'a')), FailsWith("limit of 1 MiB"));
  EXPECT_THAT(Render("{{ " + std::string(257, 'a') + " }}"), FailsWith("limit of 256 bytes"));
}

TEST(JinjaLimits, SyntaxDepth) {
  constexpr int kDeep = 5000;
  for (const char* opener : {"(", "[", "{1:", "-", "+", "not ", "f(", "s[", "1 if 1 else ", "1+",
                             "1 and ", "s is eq("}) {
    EXPECT_THAT(Render("{{ " + Repeat(opener, kDeep) + "1" + Repeat(")", kDeep) + " }}"),
                FailsWith("limit of 200 levels"))
        << opener;
  }
  for (const char* suffix : {".a", "|trim", "[0]", "()", " if 1"}) {
    EXPECT_THAT(Render("{{ s" + Repeat(suffix, kDeep) + " }}"), FailsWith("limit of 200 levels"))
        << suffix;
  }
  EXPECT_THAT(Render(Repeat("{% if s %}", kDeep)), FailsWith("limit of 200 levels"));
  EXPECT_EQ(
      OrError(Render("{% if 0 %}" + Repeat("{% elif 0 %}", kDeep) + "{% else %}a{% endif %}")),
      "a");
}

TEST(JinjaLimits, Recursion) {
  EXPECT_THAT(Render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
              FailsWith("recursion is deeper than the limit of 1000 levels"));
  EXPECT_THAT(Render("{% macro f(a=f()) %}{% endmacro %}{{ f() }}"),
              FailsWith("recursion is deeper than the limit of 1000 levels"));
  EXPECT_THAT(Render("{{ 'a' | map(*['map'] * 100000) }}"), FailsWith("limit of 200 arguments"));
}

// Sets `ns.x` to `next` over and over. The `if` keeps the trial renderings of Create short.
std::string Iterating(std::string_view first, std::string_view next) {
  return Message("{% if s %}{% set ns = namespace(x=", first, ") %}{% for i in range(100000) %}",
                 "{% set ns.x = ", next, " %}{% endfor %}{% endif %}");
}

TEST(JinjaLimits, ValueDepth) {
  EXPECT_THAT(Render(Iterating("1", "[ns.x]")), FailsWith("limit of 256 levels"));
  EXPECT_THAT(Render(Iterating("1", "{'a': ns.x}")), FailsWith("limit of 256 levels"));
  EXPECT_EQ(OrError(Render(Iterating("1", "namespace(next=ns.x)"))), "");
}

TEST(JinjaLimits, Size) {
  const auto too_large = FailsWith("larger than the limit of 64 MiB");
  EXPECT_THAT(Render(Iterating("s", "ns.x + ns.x")), too_large);
  EXPECT_THAT(Render(Iterating("[]", "[ns.x, ns.x]")), too_large);
  EXPECT_THAT(Render("{{ s * 2 ** 62 }}"), too_large);
  EXPECT_THAT(Render("{{ [s] * 2 ** 62 }}"), too_large);
  EXPECT_THAT(Render("{{ (s * 10000).replace('a', s * 10000) }}"), too_large);
  EXPECT_THAT(Render("{{ range(100000) | join(s * 10000) }}"), too_large);
  EXPECT_THAT(Render("{% set x = s * 10000 %}{% for i in range(100000) %}{{ x }}{% endfor %}"),
              too_large);
}

TEST(JinjaLimits, Steps) {
  const auto too_long = FailsWith("limit of 20000000 steps");
  EXPECT_THAT(Render("{% set r = range(100000) if s %}{% for a in r %}{% for b in r %}{% break %}"
                     "{% endfor %}{% endfor %}"),
              too_long);
  EXPECT_THAT(Render(Iterating("s * 10000", "ns.x + ''")), too_long);
  EXPECT_THAT(Render(Iterating("s * 10000", "ns.x if 'z' not in ns.x")), too_long);
}

TEST(JinjaLimits, RangesAndIntegers) {
  EXPECT_THAT(Render("{{ range(-(2 ** 62), 2 ** 62) }}"), FailsWith("limit of 100000 items"));
  for (const std::string expression :
       {"2 ** 63", "2 ** 62 * 2", "2 ** 62 + 2 ** 62", "(-2) ** 63 // -1", "-((-2) ** 63)",
        "99999999999999999999", "1e30 | int"}) {
    EXPECT_THAT(Render("{{ " + expression + " }}"), FailsWith("limit of 64 bits")) << expression;
  }
  EXPECT_EQ(OrError(Render("{{ s[::(-2) ** 63] }}{{ d.k[(-2) ** 63:2 ** 62:2 ** 62] | length }}")),
            "«b»1");
}

}  // namespace
}  // namespace sluice::test
