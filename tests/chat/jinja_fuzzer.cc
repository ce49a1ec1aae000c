// An input is a template, and after a NUL, if it has one, a chat request.
#include <algorithm>
#include <string>
#include <vector>

#include "engine/base/check.h"
#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/text/utf8.h"
#include "router/chat/jinja/parser.h"
#include "router/chat/jinja/renderer.h"
#include "router/chat/variables.h"
#include "tests/chat/rendering.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/test_files.h"

namespace sluice::fuzz {
namespace {

constexpr size_t kSteps = 5000;

// No builtin makes these out of other characters: a backtick, and Deseret's letters of either case.
constexpr std::string_view kDyes[] = {"`", "\xF0\x90\x90", "\xF0\x90\x91"};

// With the variables that the cases of chat/language.json use.
constexpr std::string_view kRequest = R"({"messages": [
  {"role": "user", "content": [{"type": "text", "text": " `a𐐷\n"}]},
  {"role": "assistant", "reasoning": "`", "tool_calls": [{"id": "call`0001",
    "function": {"name": "f`", "arguments": "{\"`\": [\"𐐏\", 1.5]}"}}]},
  {"role": "`", "content": "%s`{}"}],
  "tools": [{"function": {"name": "f`"}}],
  "chat_template_kwargs": {"word": "h`é 𐐷<", "numbers": [3, 1, 4, 1, 5],
    "user": {"name": "A`a", "tags": ["a`", "𐐏"], "`": null},
    "people": [{"name": "B`", "age": 30, "pet": {"kind": "`"}}, {"name": "𐐷l", "age": 25}]}})";

bool MaySpellADye(std::string_view source) {
  constexpr std::string_view kEscapes[] = {"\\x", "\\u", "\\U", "\\1"};
  const auto holds = [&](std::string_view part) { return source.find(part) != source.npos; };
  return std::ranges::any_of(kDyes, holds) || std::ranges::any_of(kEscapes, holds);
}

void CheckPrompt(const MarkedText& prompt, std::string_view source) {
  SLUICE_CHECK(prompt.text.size() <= kMaxTemplateValueBytes);
  SLUICE_CHECK(IsValidUtf8(prompt.text));
  std::string own = prompt.text;
  size_t done = 0;
  for (const auto [begin, end] : prompt.plain) {
    SLUICE_CHECK(done <= begin && begin < end && end <= own.size());
    own.replace(begin, end - begin, end - begin, '_');
    done = end;
  }
  SLUICE_CHECK(IsValidUtf8(own));  // No character is marked in part.
  if (MaySpellADye(source)) return;
  for (const std::string_view dye : kDyes) SLUICE_CHECK(own.find(dye) == own.npos);
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  const Json language = test::LoadJson(test::FixturePath("chat/language.json"));
  for (const Json& example : language["cases"]) {
    const std::string source = example["source"];
    if (Run(source)) seeds.push_back(source);  // Others show errors, or need other variables.
  }
  for (const std::string name : {"hermes", "llama", "mistral_args", "mistral_list"}) {
    const std::string source = ReadFile(test::FixturePath("templates/" + name + ".jinja")).value();
    seeds.push_back((source + '\0').append(kRequest));
  }
  return seeds;
}

std::vector<std::string> Words() {
  return {"{{ ",
          " }}",
          "{%- ",
          " -%}",
          "{# #}",
          "{% raw %}",
          "{% endraw %}",
          "{% if word %}",
          "{% else %}",
          "{% endif %}",
          "{% for x in messages %}",
          "{% endfor %}",
          "{% break %}",
          "{% macro m(a) %}",
          "{% endmacro %}",
          "{% call m() %}",
          "{% endcall %}",
          "{% set x %}",
          "{% endset %}",
          "word",
          "user",
          "people",
          "messages",
          "tools",
          "loop",
          "x.content",
          "namespace(",
          "range(",
          "strftime_now(",
          " | tojson",
          " | trim",
          " | upper",
          " | title",
          " | list",
          " | sort",
          " | unique",
          " | join(word)",
          " | map(",
          " | indent",
          " | escape",
          " | truncate(4, leeway=0)",
          " | center",
          ".split(",
          ".replace(",
          ".format(word)",
          "[::-1]",
          " % word",
          " * 99",
          " ** 63",
          "1e308",
          "%5.2s",
          "{:^9}",
          "`",
          "𐐷",
          "\r\n",
          "\uFEFF",
          R"("add_generation_prompt": false, "continue_final_message": true,)"};
}

bool Run(std::string_view input) {
  static const auto* const kUsual = new ChatInput(test::InputOf(ParseJson(kRequest).value()));
  const std::string_view source = input.substr(0, input.find('\0'));
  if (!IsValidUtf8(source)) return ChatTemplate::Create("", source).ok();
  const absl::StatusOr<jinja::Body> body = jinja::Parse(source);
  if (!body.ok()) return false;

  ChatInput given;
  const bool has_request = source.size() < input.size();
  if (has_request) {
    const absl::StatusOr<Json> request = ParseJson(input.substr(source.size() + 1));
    if (!request.ok() || !request->is_object()) return false;
    for (const char* flag : {"add_generation_prompt", "continue_final_message"}) {
      if (request->contains(flag) && !request->at(flag).is_boolean()) return false;
    }
    given = test::InputOf(*request);
  }
  absl::StatusOr<jinja::Dict> variables = AddChatVariables(has_request ? given : *kUsual, {}, {});
  if (!variables.ok()) return false;
  absl::StatusOr<jinja::Text> text = jinja::Render(*body, *std::move(variables), 0, kSteps);
  if (!text.ok()) {
    SLUICE_CHECK(IsValidUtf8(std::string(text.status().message())));
    return false;
  }
  CheckPrompt(std::move(*text).Release(), source);
  if (!has_request) return true;

  // Loading renders ten times over, so only whole requests go this way too.
  const auto chat = ChatTemplate::Create("", source);
  if (!chat.ok()) return false;
  given.now = 0;
  given.most_steps = kSteps;
  const absl::StatusOr<MarkedText> prompt = (*chat)->Render(given);
  if (prompt.ok()) CheckPrompt(*prompt, source);
  return prompt.ok();
}

}  // namespace sluice::fuzz
