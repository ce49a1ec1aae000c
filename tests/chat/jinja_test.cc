// What Jinja itself cannot tell us: origins, limits and the wording of errors.

#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "engine/base/limits.h"
#include "router/chat/jinja/parser.h"
#include "tests/chat/rendering.h"
#include "tests/support/caps.h"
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

void ExpectRefusal(const std::string& source, const std::string& message) {
  UnderCaps({}, [&] { EXPECT_THAT(Render(source), FailsWith(message)) << source.substr(0, 200); });
}

void ExpectLimit(const std::string& at, const std::string& past, const std::string& message) {
  UnderCaps({}, [&] { ASSERT_OK(Render(at)) << at.substr(0, 200); });
  ExpectRefusal(past, message);
}

// `source(size)` must render at `limit`, and be refused one above it.
template <typename Source>
void ExpectLimit(int limit, Source source, const std::string& message) {
  ExpectLimit(source(limit), source(limit + 1), message);
}

TEST(JinjaLimits, SourceSize) {
  ExpectLimit(
      kMaxTemplateBytes,
      [](int size) { return Repeat("{{s~s}}", size / 7) + Repeat("a", size % 7); },
      "limit of 1 MiB");
  ExpectLimit(
      kMaxTemplateNameBytes, [](int size) { return "{{ " + Repeat("a", size) + " }}"; },
      "limit of 256 bytes");
}

TEST(JinjaLimits, SyntaxDepth) {
  const std::string too_deep = "limit of 200 levels";
  ExpectLimit(
      kMaxTemplateSyntaxDepth,
      [](int depth) { return Repeat("{% with %}", depth) + Repeat("{% endwith %}", depth); },
      too_deep);
  ExpectLimit(
      kMaxTemplateSyntaxDepth,
      [](int depth) { return "{{ " + Repeat("[", depth) + Repeat("]", depth) + " }}"; }, too_deep);
  ExpectLimit(
      kMaxTemplateSyntaxDepth, [](int depth) { return "{{ 1" + Repeat("+1", depth - 1) + " }}"; },
      too_deep);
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
  // Each call is three levels deeper than the last, and there are four more.
  const std::string macro = "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{% endif %}{% endmacro %}";
  const std::string call = Message("{{ f(", (kMaxTemplateRecursion - 4) / 3, ") }}");
  ExpectLimit(macro + call, macro + "{% if 1 %}" + call + "{% endif %}", "limit of 1000 levels");
  EXPECT_THAT(Render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
              FailsWith("recursion is deeper than the limit of 1000 levels"));
  EXPECT_THAT(Render("{% macro f(a=f()) %}{% endmacro %}{{ f() }}"),
              FailsWith("recursion is deeper than the limit of 1000 levels"));
  EXPECT_THAT(Render("{{ 'a' | map(*['map'] * 100000) }}"), FailsWith("limit of 200 arguments"));
}

// Sets `ns.x` to `next` over and over.
std::string Iterating(std::string_view first, std::string_view next, int times = 100'000) {
  return Message("{% set ns = namespace(x=", first, ") %}{% for i in range(", times, ") %}",
                 "{% set ns.x = ", next, " %}{% endfor %}");
}

TEST(JinjaLimits, ValueDepth) {
  for (const char* next : {"[ns.x]", "{'a': ns.x}"}) {
    ExpectLimit(
        kMaxTemplateValueDepth,
        [&](int depth) { return Iterating("1", next, depth) + "{{ ns.x | tojson }}"; },
        "limit of 256 levels");
  }
  EXPECT_EQ(OrError(Render(Iterating("1", "namespace(next=ns.x)"))), "");
}

TEST(JinjaLimits, Size) {
  const std::string too_large = "larger than the limit of 64 MiB";
  const std::string largest = Message("{{ 'a' * ", kMaxTemplateValueBytes, " }}");
  ExpectLimit(largest, largest + "a", too_large);
  ExpectRefusal(Iterating("s", "ns.x + ns.x"), too_large);
  ExpectRefusal(Iterating("[]", "[ns.x, ns.x]"), too_large);
  ExpectRefusal("{{ s * 2 ** 62 }}", too_large);
  ExpectRefusal("{{ [s] * 2 ** 62 }}", too_large);
  ExpectRefusal("{{ s.center(2 ** 62) }}", too_large);
  ExpectRefusal("{{ (s * 10000).replace('a', s * 10000) }}", too_large);
  ExpectRefusal("{{ range(100000) | join(s * 10000) }}", too_large);
  ExpectRefusal("{% set x = s * 10000 %}{% for i in range(100000) %}{{ x }}{% endfor %}",
                too_large);
}

TEST(JinjaLimits, TheRecordOfOriginsCountsTowardTheSize) {
  ExpectRefusal(Iterating("[]", "ns.x + [(s[0] + 'x') * 30000000]"), "limit of 64 MiB");
}

TEST(JinjaLimits, AReplacedValueNoLongerCounts) {
  EXPECT_EQ(
      OrError(Render(
          "{% set x = 'a' * 2 ** 20 %}{{ dict([(1, x)] * 60, a=x, **{'a': x * 60}) | length }}")),
      "2");
}

TEST(JinjaLimits, Steps) {
  const std::string too_long = "limit of 20000000 steps";
  // Besides a step for 32 bytes, a `set` here takes seven and an `if` four.
  const std::string most = "{% set x = 'a' * " + std::to_string(32 * 99'996) + " %}" +
                           Repeat("{% if x is string %}{% endif %}", 198) + "{% set x = 'a' * " +
                           std::to_string(32 * 99'990) + " %}";
  ExpectLimit(most, most + "a", too_long);
  ExpectRefusal(
      "{% set r = range(100000) %}{% for a in r %}{% for b in r %}{% break %}"
      "{% endfor %}{% endfor %}",
      too_long);
  ExpectRefusal(Iterating("s * 10000", "ns.x + ''"), too_long);
  ExpectRefusal(Iterating("s * 10000", "ns.x if 'z' not in ns.x"), too_long);
}

TEST(JinjaLimits, KeysThatAreAlikeTakeLinearTime) {
  UnderCaps({.processor_time = std::chrono::seconds(10)}, [] {
    for (const std::string keys :
         {"['nan' | float] * 200000", "(['a'] * 200000) | map(attribute='upper')"}) {
      ASSERT_OK(Render("{{ (" + keys + ") | unique | list | length }}"));
    }
  });
  EXPECT_EQ(
      OrError(Render("{{ (range(20) | list + [1.0, true, -0.0, 1.5]) | unique | list | length }}")),
      "21");
}

TEST(JinjaLimits, RangesAndIntegers) {
  ExpectLimit(
      kMaxTemplateRangeItems, [](int size) { return Message("{{ range(", size, ") | sum }}"); },
      "limit of 100000 items");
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
