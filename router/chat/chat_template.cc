#include "router/chat/chat_template.h"

#include <algorithm>
#include <string>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text_file.h"
#include "engine/text/tokenizer_config.h"
#include "engine/text/utf8.h"
#include "router/chat/jinja/parser.h"
#include "router/chat/jinja/renderer.h"
#include "router/chat/jinja/strings.h"
#include "router/chat/jinja/unicode.h"
#include "router/chat/tool_probe.h"
#include "router/chat/variables.h"

namespace sluice {
namespace {

// A parsed template and the shape of message that it expects.
struct Program {
  std::string source;
  jinja::Body body;
  MessageStyle style;
};

struct Sources {
  std::optional<std::string_view> general;
  std::optional<std::string_view> with_tools;
};

bool Quotes(std::string_view source, std::string_view word) {
  return source.find(Message("'", word, "'")) != source.npos ||
         source.find(Message('"', word, '"')) != source.npos;
}

absl::StatusOr<jinja::Text> Run(const Program& program, const ChatInput& input,
                                const jinja::Dict& special_tokens) {
  ASSIGN_OR_RETURN(jinja::Dict variables, AddChatVariables(input, program.style, special_tokens));
  absl::StatusOr<jinja::Text> text = jinja::Render(
      program.body, std::move(variables), input.now.value_or(std::time(nullptr)), input.most_steps);
  if (text.ok()) return text;
  const bool raised = absl::IsFailedPrecondition(text.status());
  return InvalidArgument(raised ? "the chat template refuses these messages: "
                                : "the chat template cannot render these messages: ",
                         text.status().message());
}

// Leaves `program` with the first style in which it shows a past tool call.
void LearnToolCallStyle(Program& program, const jinja::Dict& special_tokens) {
  const ChatInput input = ToolProbe();
  const MessageStyle usual = program.style;
  for (const bool arguments_as_text : {false, true}) {
    for (const bool silent_turn_is_none : {false, true}) {
      program.style.arguments_as_text = arguments_as_text;
      program.style.silent_turn_is_none = silent_turn_is_none;
      const absl::StatusOr<jinja::Text> text = Run(program, input, special_tokens);
      if (text.ok() && text->bytes().find(kProbeArgument) != std::string_view::npos) return;
    }
  }
  program.style = usual;
}

absl::StatusOr<Program> Compile(std::string_view saved, const jinja::Dict& special_tokens) {
  const absl::StatusOr<std::string> decoded = DecodeText(std::string(saved));
  if (!decoded.ok()) return WithContext(decoded.status(), "chat template");
  const std::string& source = *decoded;
  RETURN_IF_ERROR(WithContext(ValidateUtf8(source), "chat template"));
  absl::StatusOr<jinja::Body> body = jinja::Parse(source);
  if (!body.ok()) return WithContext(body.status(), "chat template");
  Program program{.source = source, .body = *std::move(body)};
  program.style.knows_developer_role = Quotes(source, "developer");
  LearnToolCallStyle(program, special_tokens);
  return program;
}

// Every member such as "bos_token" that is a string, or an object with a string as its content.
jinja::Dict SpecialTokens(const Json& config) {
  jinja::Dict tokens;
  for (const auto& [name, member] : config.get_ref<const Json::object_t&>()) {
    const std::optional<std::string_view> token = TokenName(&member);
    if (!name.ends_with("_token") || !token) continue;
    tokens.Set(jinja::Value::String(name), jinja::Value::String(*token));
  }
  return tokens;
}

absl::StatusOr<Sources> SourcesInConfig(const Json& config) {
  const Json* given = FindMember(config, "chat_template");
  if (given == nullptr) return Sources();
  if (const auto* source = given->get_ptr<const std::string*>()) {
    return source->empty() ? Sources() : Sources{.general = *source};
  }
  Sources sources;
  for (const Json& named : *given) {
    const Json* name = FindMember(named, "name");
    const Json* source = FindMember(named, "template");
    if (name == nullptr || source == nullptr || !source->is_string()) {
      return InvalidArgument(
          "tokenizer_config.json: chat_template must be a string or an array of objects that "
          "each have a name and a template");
    }
    if (*name == "default") sources.general = source->get_ref<const std::string&>();
    if (*name == "tool_use") sources.with_tools = source->get_ref<const std::string&>();
  }
  return sources;
}

absl::StatusOr<jinja::Text> CutAtContinuationMark(const jinja::Text& text) {
  const std::string_view bytes = text.bytes();
  const size_t mark =
      jinja::FindLast(bytes, kContinuationMark.substr(0, kContinuationMark.size() - 1));
  if (mark == std::string_view::npos) {
    return InvalidArgument("continue_final_message: the chat template drops the last message");
  }
  const bool trimmed = !bytes.substr(mark).starts_with(kContinuationMark);
  return text.Slice(0, trimmed ? jinja::SkipSpaceBack(bytes, mark) : mark);
}

}  // namespace

struct ChatTemplate::Parts {
  jinja::Dict special_tokens;
  Program general;
  std::optional<Program> with_tools;
};

absl::StatusOr<std::shared_ptr<const ChatTemplate>> ChatTemplate::Create(
    std::string_view tokenizer_config_json, std::string_view template_override) {
  const absl::StatusOr<Json> config =
      ParseJson(tokenizer_config_json.empty() ? "{}" : tokenizer_config_json);
  if (!config.ok()) return WithContext(config.status(), "tokenizer_config.json");
  if (!config->is_object()) return InvalidArgument("tokenizer_config.json must hold an object");

  Sources sources{.general = template_override};
  if (template_override.empty()) {
    ASSIGN_OR_RETURN(sources, SourcesInConfig(*config));
  }
  if (!sources.general) {
    return absl::NotFoundError(
        "the model has no default chat template; give one with --chat-template, or send a "
        "completion request");
  }

  auto parts = std::make_unique<Parts>();
  parts->special_tokens = SpecialTokens(*config);
  ASSIGN_OR_RETURN(parts->general, Compile(*sources.general, parts->special_tokens));
  if (sources.with_tools) {
    ASSIGN_OR_RETURN(parts->with_tools, Compile(*sources.with_tools, parts->special_tokens));
  }
  return std::shared_ptr<const ChatTemplate>(new ChatTemplate(std::move(parts)));
}

ChatTemplate::ChatTemplate(std::unique_ptr<const Parts> parts)
    : parts_(std::move(parts)), traits_(LearnTraits(*this)) {}

ChatTemplate::~ChatTemplate() = default;

const std::string& ChatTemplate::source() const { return parts_->general.source; }

bool ChatTemplate::KnowsRole(std::string_view role) const {
  return std::ranges::count(kStandardRoles, role) > 0 || Quotes(source(), role) ||
         (parts_->with_tools && Quotes(parts_->with_tools->source, role));
}

absl::StatusOr<MarkedText> ChatTemplate::Render(const ChatInput& input) const {
  const bool use_tools = parts_->with_tools && !input.tools.empty();
  const Program& program = use_tools ? *parts_->with_tools : parts_->general;
  ASSIGN_OR_RETURN(jinja::Text text, Run(program, input, parts_->special_tokens));
  if (input.continue_final_message) {
    ASSIGN_OR_RETURN(text, CutAtContinuationMark(text));
  }
  return std::move(text).Release();
}

}  // namespace sluice
