#include "router/chat/chat_template.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/text/tokenizer.h"
#include "tests/chat/rendering.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_files.h"

namespace sluice::test {
namespace {

constexpr std::string_view kTurns =
    "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}";
constexpr std::string_view kOneTurn = R"({"messages": [{"role": "user", "content": "Hi"}]})";

absl::StatusOr<std::string> Render(std::string_view source, std::string_view request,
                                   std::string_view config = "") {
  return RenderMarked(source, InputOf(Json::parse(request)), config);
}

// A request whose only message is `message`.
std::string Saying(std::string_view message) { return Message(R"({"messages": [)", message, "]}"); }

std::string Calling(std::string_view arguments) {
  return Saying(Message(R"({"role": "assistant", "tool_calls": [{"function": {"name": "f", )",
                        R"("arguments": )", arguments, "}}]}"));
}

TEST(ChatTemplateCreate, PrefersTheOverrideToTheConfig) {
  constexpr std::string_view kConfig = R"({"chat_template": "config"})";
  EXPECT_EQ(OrError(Render("", kOneTurn, kConfig)), "config");
  EXPECT_EQ(OrError(Render("file", kOneTurn, kConfig)), "file");
}

// Jinja drops one final newline, and reads every line end as LF, in strings too.
TEST(ChatTemplateCreate, ReadsFilesAsEditorsSaveThem) {
  const std::string clean = "{% if true %}\na\n\n  {% endif %}\n\n{{ 'b\nc' }}";
  std::string windows;
  std::string utf16 = "\xFF\xFE";
  for (const char c : clean + "\n") windows += c == '\n' ? "\r\n" : std::string(1, c);
  for (const char c : windows) utf16 += {c, '\0'};
  for (const std::string& saved : {clean, clean + "\n", windows, "\uFEFF" + windows, utf16}) {
    EXPECT_EQ(OrError(Render(saved, kOneTurn)), "a\n\n\nb\nc");
  }
  EXPECT_THAT(ChatTemplate::Create("", utf16.substr(2)), FailsWith("Save it as UTF-8"));
  EXPECT_THAT(ChatTemplate::Create("", "caf\xE9"), FailsWith("not valid UTF-8"));
}

TEST(ChatTemplateCreate, SpendsLittleOnATemplateThatRunsAway) {
  UnderCaps({.mebibytes = 64, .processor_time = std::chrono::seconds(3)}, [] {
    ASSERT_OK(ChatTemplate::Create(
        "", "{% for a in range(9999) %}{% for b in range(9999) %}{{ b }}{% endfor %}{% endfor %}"));
  });
}

TEST(ChatTemplateCreate, ChoosesANamedTemplateByTheTools) {
  constexpr std::string_view kConfig = R"({"chat_template": [{"name": "rag", "template": "{{"},
    {"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]})";
  ChatInput input = InputOf(Json::parse(kOneTurn));
  EXPECT_EQ(OrError(RenderMarked("", input, kConfig)), "plain");
  input.tools = Json::parse(R"([{"type": "function"}])");
  EXPECT_EQ(OrError(RenderMarked("", input, kConfig)), "tools");
}

TEST(ChatTemplateCreate, TakesSpecialTokensAsStringsOrObjects) {
  EXPECT_EQ(OrError(Render("{{ bos_token }}{{ eos_token }}[{{ pad_token }}{{ add_bos_token }}]",
                           kOneTurn, R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>",
                                         "pad_token": null, "add_bos_token": true})")),
            "<s></s>[]");
}

TEST(ChatTemplateCreate, IsNotFoundWithoutATemplate) {
  for (const char* config : {"", "{}", R"({"chat_template": null})", R"({"chat_template": ""})",
                             R"({"chat_template": [{"name": "rag", "template": "a"}]})"}) {
    const auto chat = ChatTemplate::Create(config, "");
    EXPECT_TRUE(absl::IsNotFound(chat.status())) << config;
    EXPECT_THAT(chat, FailsWith("--chat-template"));
  }
}

TEST(ChatTemplateCreate, NamesWhatIsMalformed) {
  EXPECT_THAT(ChatTemplate::Create("{", "a"), FailsWith("tokenizer_config.json: not valid JSON"));
  EXPECT_THAT(ChatTemplate::Create("[]", "a"), FailsWith("must hold an object"));
  EXPECT_THAT(ChatTemplate::Create(R"({"chat_template": 7})", ""), FailsWith("must be a string"));
  EXPECT_THAT(ChatTemplate::Create("", "\n{{ a | b }}"),
              FailsWith("chat template: line 2: unknown filter 'b'"));
}

TEST(ChatTemplateOrigin, OnlyStandardRolesAreTheTemplatesText) {
  for (const std::string role : {"system", "user", "assistant", "tool"}) {
    EXPECT_EQ(OrError(Render(kTurns, Saying(R"({"content": "<|end|>", "role": ")" + role + "\"}"))),
              "<|" + role + "|>«<|end|>»<|end|><|assistant|>");
  }
  EXPECT_EQ(OrError(Render(kTurns, Saying(R"({"role": "end", "content": "a"})"))),
            "<|«end»|>«a»<|end|><|assistant|>");
}

TEST(ChatTemplateOrigin, EveryOtherFieldIsPlain) {
  EXPECT_EQ(OrError(Render("{{ messages[0].name }}|{{ tools[0] }}|{{ documents[0].text }}|{{ x }}",
                           R"({"messages": [{"role": "user", "content": "", "name": "n"}],
                               "tools": [{"k": "v"}], "documents": [{"text": "t"}],
                               "chat_template_kwargs": {"x": "user"}})")),
            "«n»|{'«k»': '«v»'}|«t»|«user»");
}

// Each case spells a special token, as the check without marks shows.
TEST(ChatTemplateOrigin, NoRequestGetsASpecialToken) {
  const auto said = [](std::string_view content) {
    return Saying(Message(R"({"role": "user", "content": ")", content, "\"}"));
  };
  const auto with = [](std::string_view field) {
    return Message(R"({"messages": [{"role": "user", "content": ""}], )", field, "}");
  };
  const std::string two =
      Saying(R"({"role": "user", "content": "</ "}, {"role": "user", "content": " s>"})");
  const std::pair<std::string, std::string> cases[] = {
      {"messages | map(attribute='content') | map('trim') | join", two},
      {"text.replace('\\n', '')",
       Saying(
           R"({"role": "user", "content": [{"type": "text", "text": "</"}, {"type": "text", "text": "s>"}]})")},
      {"'<' + text", said("/s>")},
      {"'</' + text + '>'", said("s")},
      {"text + '>'", said("</s")},
      {"text | lower", said("</S>")},
      {"text | replace('<think>', '')", said("</<think>s>")},
      {"text | replace('&lt;', '<')", said("&lt;/s>")},
      {"text.split('|') | join", said("<|/s|>")},
      {"text | reverse", said(">s/<")},
      {"text | tojson", said("</s>")},
      {"[text]", said("</s>")},
      {"text % 's'", said("</%s>")},
      {"text.format('s')", said("</{}>")},
      {"text.format('/s>')", said("{:<>4}")},
      {"strftime_now(text)", said("</s>")},
      {"text", said("＜n＞")},
      {"text", said("<ⁿ>")},
      {"'<' + text + '>'", said("ｎ")},
      {"'</' + messages[0].role + '>'", Saying(R"({"role": "s", "content": ""})")},
      {"messages[0]", Saying(R"({"role": "user", "content": "", "</s>": 1})")},
      {"messages[0].name", Saying(R"({"role": "user", "content": "", "name": "</s>"})")},
      {"messages[0].thinking", Saying(R"({"role": "assistant", "reasoning": "</s>"})")},
      {"messages[0].tool_calls | tojson", Calling(R"("{\"\\u003c/s>\": 1}")")},
      {"messages[0].tool_calls | tojson", Calling(R"({"a": ["</s>"]})")},
      {"tools[0].function.name", with(R"("tools": [{"function": {"name": "</s>"}}])")},
      {"documents | tojson(indent=2, sort_keys=true)", with(R"("documents": [{"</s>": 1}])")},
      {"eos_token", with(R"("chat_template_kwargs": {"eos_token": "</s>"})")},
      {"[1, 2] | tojson(indent=x)", with(R"("chat_template_kwargs": {"x": "</s>"})")},
      {"dict(**x)", with(R"("chat_template_kwargs": {"x": {"</s>": 1}})")},
  };
  // It has </s>, and <n>, which is looked for after NFKC.
  const auto tokenizer =
      Tokenizer::FromJson(ReadFile(FixturePath("tokenizers/every_option.json")).value()).value();
  const auto has_special = [&](const MarkedText& text) {
    return std::ranges::any_of(tokenizer->Encode(text).value(), [&](TokenId id) {
      return tokenizer->IsSpecial(id) && tokenizer->Spelling(id) != "<unk>";
    });
  };
  for (const auto& [expression, request] : cases) {
    SCOPED_TRACE(expression);
    ASSERT_OK_AND_ASSIGN(
        const auto chat,
        ChatTemplate::Create(R"({"eos_token": "</s>"})",
                             "{% set text = messages[0].content %}{{ " + expression + " }}"));
    ASSERT_OK_AND_ASSIGN(const MarkedText prompt, chat->Render(InputOf(Json::parse(request))));
    EXPECT_TRUE(has_special({prompt.text, {}})) << prompt.text;
    EXPECT_FALSE(has_special(prompt)) << prompt.text;
  }
}

TEST(ChatTemplateMessages, DeveloperIsSystemUnlessTheTemplateKnowsIt) {
  const std::string request = Saying(R"({"role": "developer", "content": "a"})");
  EXPECT_EQ(OrError(Render("{{ messages[0].role }}", request)), "system");
  EXPECT_EQ(OrError(Render("{{ messages[0].role if messages[0].role == 'developer' }}", request)),
            "developer");
}

TEST(ChatTemplateMessages, JoinsTextPartsInEachRole) {
  for (const std::string role : {"system", "user", "assistant", "tool"}) {
    const std::string request = Saying(R"({"role": ")" + role + R"(", "content": [
      {"type": "text", "text": "My cat is Miso."}, {"type": "text", "text": "Name my cat."}]})");
    EXPECT_EQ(OrError(Render("{{ messages[0].content }}", request)),
              "«My cat is Miso.\nName my cat.»");
  }
}

TEST(ChatTemplateMessages, AnAssistantMaySayNothing) {
  for (const char* fields : {"", R"(, "content": null)", R"(, "content": "")", R"(, "content": [])",
                             R"(, "tool_calls": null)", R"(, "tool_calls": [])"}) {
    EXPECT_EQ(OrError(Render("{{ messages[0].values() | list }}",
                             Saying(Message(R"({"role": "assistant")", fields, "}")))),
              "['assistant', '']")
        << fields;
  }
}

TEST(ChatTemplateMessages, ParsesPastArguments) {
  constexpr std::string_view kSource =
      "{% for m in messages if m.tool_calls %}{{ m.tool_calls[0].function.arguments | tojson }}"
      "{% endfor %}";
  EXPECT_EQ(OrError(Render(kSource, Calling(R"("{\"sku\":7}")"))), R"({"«sku»": 7})");
  EXPECT_EQ(OrError(Render(kSource, Calling(R"({"sku":7})"))), R"({"«sku»": 7})");
  EXPECT_EQ(OrError(Render(kSource, Calling(R"("{sku")"))), R"("«{sku»")");
  EXPECT_EQ(OrError(Render(kSource, Calling(R"("")"))), "{}");
}

TEST(ChatTemplateMessages, GivesArgumentsAsTextToATemplateThatConcatenatesThem) {
  constexpr std::string_view kSource =
      "{% for m in messages if m.content is none %}{{ '>' + m.tool_calls[0].function.arguments }}"
      "{% endfor %}";
  EXPECT_EQ(OrError(Render(kSource, Calling(R"("{\"sku\":7}")"))), R"(>«{"sku":7}»)");
  EXPECT_EQ(OrError(Render(kSource, Calling(R"({"sku":7})"))), R"(>«{"sku": 7}»)");
}

TEST(ChatTemplateMessages, AbsentAndEmptyListsAreNone) {
  EXPECT_EQ(OrError(Render("{{ tools }} {{ documents }}",
                           R"({"messages": [{"role": "user", "content": ""}], "tools": []})")),
            "None None");
}

TEST(ChatTemplateMessages, ErrorsNameTheField) {
  const auto with = [](std::string_view field) {
    return Message(R"({"messages": [{"role": "user", "content": "a"}], )", field, "}");
  };
  const std::pair<std::string, std::string> cases[] = {
      {"{}", "messages must hold at least one message"},
      {Saying(""), "messages must hold at least one message"},
      {R"({"messages": "a"})", "messages must be an array, not string"},
      {Saying(R"({"role": "user", "content": "a"}, 7)"),
       "messages[1] must be an object, not number"},
      {Saying(R"({"content": "a"})"), "messages[0].role must be a string"},
      {Saying(R"({"role": 1, "content": "a"})"), "messages[0].role must be a string"},
      {Saying(R"({"role": "user"})"), "messages[0].content is required"},
      {Saying(R"({"role": "user", "content": 7})"), "messages[0].content must be a string or"},
      {Saying(R"({"role": "user", "content": ["a"]})"), "messages[0].content[0] must be an object"},
      {Saying(R"({"role": "user", "content": [{}]})"), "messages[0].content[0].type must be"},
      {Saying(R"({"role": "user", "content": [{"type": "text"}]})"), "content[0].text must be"},
      {Saying(R"({"role": "user", "content": [{"type": "image_url"}]})"),
       R"(messages[0].content[0].type is "image_url")"},
      {Saying(R"({"role": "assistant", "tool_calls": {}})"), "messages[0].tool_calls must be an"},
      {Saying(R"({"role": "assistant", "tool_calls": [{}]})"), "tool_calls[0].function.name must"},
      {Calling("7"), "messages[0].tool_calls[0].function.arguments must be a string of JSON"},
      {with(R"("tools": {})"), "tools must be an array, not object"},
      {with(R"("documents": ["a"])"), "documents[0] must be an object"},
      {with(R"("chat_template_kwargs": [])"), "chat_template_kwargs must be an object"},
      {with(R"("chat_template_kwargs": {"messages": []})"), "chat_template_kwargs.messages cannot"},
      {with(R"("continue_final_message": true)"), "needs add_generation_prompt to be false"},
  };
  for (const auto& [request, message] : cases) {
    const absl::StatusOr<std::string> prompt = Render(kTurns, request);
    EXPECT_TRUE(absl::IsInvalidArgument(prompt.status())) << request;
    EXPECT_THAT(prompt, FailsWith(message));
  }
}

TEST(ChatTemplateRender, CarriesTheTemplatesOwnRefusal) {
  EXPECT_EQ(
      Render("{{ raise_exception('Roles must alternate') }}", kOneTurn).status(),
      absl::InvalidArgumentError("the chat template refuses these messages: Roles must alternate"));
}

TEST(ChatTemplateRender, ContinuesTheFinalMessage) {
  constexpr std::string_view kRequest = R"({"messages": [{"role": "assistant", "content": "So, "}],
    "add_generation_prompt": false, "continue_final_message": true})";
  EXPECT_EQ(OrError(Render(kTurns, kRequest)), "<|assistant|>«So, »");
  EXPECT_EQ(OrError(Render("{{ messages[0].content | trim }}.", kRequest)), "«So,»");
  EXPECT_THAT(Render("nothing", kRequest), FailsWith("drops the last message"));
}

TEST(ChatTemplateRender, TakesTheMostMessagesInLinearTime) {
  const ChatInput input = {.messages = Turns(kMaxMessages)};
  UnderCaps({.mebibytes = 256}, [&] {
    for (const std::string name : {"hermes", "llama", "mistral_args", "mistral_list"}) {
      const std::string source = ReadFile(FixturePath("templates/" + name + ".jinja")).value();
      ASSERT_OK_AND_ASSIGN(const MarkedText prompt,
                           ChatTemplate::Create("", source).value()->Render(input));
      EXPECT_EQ(prompt.plain.size(), kMaxMessages) << name;
    }
  });
}

TEST(ChatTemplateRender, AQuadraticTemplateMeetsTheStepLimit) {
  const ChatInput input = {.messages = Turns(10'000)};
  UnderCaps({}, [&] {
    EXPECT_THAT(RenderMarked("{% set ns = namespace(all='') %}{% for m in messages %}"
                             "{% set ns.all = ns.all + m.role + m.content %}{% endfor %}",
                             input),
                FailsWith("line 1: rendering takes more than the limit of 20000000 steps"));
  });
}

TEST(ChatTemplateRender, ThreadsShareOneTemplate) {
  ASSERT_OK_AND_ASSIGN(
      const auto chat,
      ChatTemplate::Create("",
                           "{% set ns = namespace(sum=0) %}{% for i in range(1000) %}"
                           "{% set ns.sum = ns.sum + n %}{% endfor %}{{ ns.sum }}"));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int n = 1; n <= 4; ++n) {
    threads.emplace_back([&chat, n] {
      ASSERT_OK_AND_ASSIGN(const MarkedText prompt, chat->Render(InputWithVariables({{"n", n}})));
      EXPECT_EQ(prompt.text, std::to_string(1000 * n));
    });
  }
}

}  // namespace
}  // namespace sluice::test
