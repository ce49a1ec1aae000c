#include "router/chat/chat_template.h"

#include <gtest/gtest.h>

#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/chat/rendering.h"
#include "tests/support/status_matchers.h"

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

TEST(ChatTemplateCreate, ReadsFilesAsEditorsSaveThem) {
  EXPECT_EQ(OrError(Render("\xEF\xBB\xBF{% if true %}\r\na\r\n{% endif %}\r\nb\r\n", kOneTurn)),
            "a\nb");
  EXPECT_THAT(ChatTemplate::Create("", std::string("\xFF\xFE{\0", 4)),
              FailsWith("save it as UTF-8"));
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
