#include "router/openai/answer_options.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/json_members.h"
#include "router/excerpt.h"
#include "router/openai/unsupported.h"
#include "router/tools/grammar_parts.h"

namespace sluice {
namespace {

using Formats = std::vector<OutputFormat>;

enum class FormatKind { kSchema, kAnyObject, kRegex, kChoice, kGbnf };

struct FormatField {
  const char* name;
  FormatKind kind;
};

constexpr FormatField kStructuredOutputs[] = {{"json", FormatKind::kSchema},
                                              {"json_object", FormatKind::kAnyObject},
                                              {"regex", FormatKind::kRegex},
                                              {"choice", FormatKind::kChoice},
                                              {"grammar", FormatKind::kGbnf}};

constexpr FormatField kTopLevel[] = {
    {"guided_json", FormatKind::kSchema},   {"guided_regex", FormatKind::kRegex},
    {"guided_choice", FormatKind::kChoice}, {"guided_grammar", FormatKind::kGbnf},
    {"json_schema", FormatKind::kSchema},   {"grammar", FormatKind::kGbnf}};

absl::StatusOr<Grammar> ReadGrammar(const Json& value, const std::string& name, FormatKind kind) {
  if (kind == FormatKind::kAnyObject) {
    if (value != true) return WrongType(name, "true or false", value);
    return grammar_parts::Schema(grammar_parts::kAnyObject);
  }
  if (kind == FormatKind::kChoice) {
    std::vector<std::string> texts;
    RETURN_IF_ERROR(ReadValue(value, name, texts));
    return grammar_parts::OneOfTexts(texts);
  }
  if (kind == FormatKind::kSchema && !value.is_string()) {
    if (!value.is_object()) return WrongType(name, "a JSON schema", value);
    return grammar_parts::Schema(DumpJson(value));
  }
  std::string text;
  RETURN_IF_ERROR(ReadValue(value, name, text));
  if (kind == FormatKind::kSchema) return grammar_parts::Schema(text);
  return kind == FormatKind::kRegex ? grammar_parts::Regex(text) : grammar_parts::Gbnf(text);
}

// Clients send an empty string for a field that they do not use. An empty schema means any JSON.
absl::Status AddFormat(const Json* value, std::string name, FormatKind kind, Formats& formats) {
  if (value == nullptr || (value->is_string() && IsEmpty(value)) ||
      (kind == FormatKind::kAnyObject && *value == false)) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(Grammar grammar, ReadGrammar(*value, name, kind));
  formats.push_back({std::move(name), std::move(grammar)});
  return absl::OkStatus();
}

absl::Status AddResponseFormat(const Json& format, Formats& formats) {
  if (!format.is_object()) return WrongType("response_format", "an object", format);
  const Json& type = MemberOrNull(format, "type");
  if (format.empty() || type == "text") return absl::OkStatus();
  if (type != "json_object" && type != "json_schema") {
    return WrongType("response_format.type", R"("text", "json_object" or "json_schema")", type);
  }
  if (const Json* schema = FindMember(format, "schema")) {  // Where llama.cpp has it.
    return AddFormat(schema, "response_format.schema", FormatKind::kSchema, formats);
  }
  if (type == "json_object") {
    formats.push_back({"response_format", grammar_parts::Schema(grammar_parts::kAnyObject)});
    return absl::OkStatus();
  }
  const std::string name = "response_format.json_schema.schema";
  const Json& schema = MemberOrNull(MemberOrNull(format, "json_schema"), "schema");
  if (!schema.is_object()) return WrongType(name, "a JSON schema", schema);
  return AddFormat(&schema, name, FormatKind::kSchema, formats);
}

absl::Status AddStructuredOutputs(const Json& outputs, Formats& formats) {
  if (!outputs.is_object()) return WrongType("structured_outputs", "an object", outputs);
  // A key that was passed over would leave the answer free.
  for (const auto& member : outputs.items()) {
    const auto is_it = [&](const FormatField& field) { return member.key() == field.name; };
    if (member.value().is_null() || member.value() == false || member.key() == "disable_fallback" ||
        std::ranges::any_of(kStructuredOutputs, is_it)) {
      continue;
    }
    return InvalidArgument("structured_outputs.", Excerpt(member.key()),
                           " is not supported. Use json, json_object, regex, choice or grammar.");
  }
  for (const auto& [name, kind] : kStructuredOutputs) {
    RETURN_IF_ERROR(
        AddFormat(FindMember(outputs, name), Message("structured_outputs.", name), kind, formats));
  }
  return absl::OkStatus();
}

absl::Status AddToolName(const Json& tool, const std::string& field, ToolChoice& choice) {
  const Json& name = MemberOrNull(MemberOrNull(tool, "function"), "name");
  if (!choice.names) choice.names.emplace();
  return ReadValue(name, field + ".function.name", choice.names->emplace_back());
}

absl::Status ReadAllowedTools(const Json& allowed, ToolChoice& choice) {
  const std::string field = "tool_choice.allowed_tools";
  const Json& mode = MemberOrNull(allowed, "mode");
  const Json& tools = MemberOrNull(allowed, "tools");
  if (mode != "auto" && mode != "required") {
    return WrongType(field + ".mode", R"("auto" or "required")", mode);
  }
  if (!tools.is_array()) return WrongType(field + ".tools", "a list", tools);
  if (mode == "required") choice.mode = ToolChoice::Mode::kRequired;
  choice.names.emplace();
  for (size_t i = 0; i < tools.size(); ++i) {
    RETURN_IF_ERROR(AddToolName(tools[i], Message(field, ".tools[", i, "]"), choice));
  }
  return absl::OkStatus();
}

absl::Status ReadChoice(const Json& json, ToolChoice& choice) {
  if (json == "auto") return absl::OkStatus();
  if (json == "none" || json == "required") {
    choice.mode = json == "none" ? ToolChoice::Mode::kNone : ToolChoice::Mode::kRequired;
    return absl::OkStatus();
  }
  if (!json.is_object()) {
    return WrongType("tool_choice", R"("auto", "none", "required" or an object)", json);
  }
  const Json& type = MemberOrNull(json, "type");
  if (type == "allowed_tools") return ReadAllowedTools(MemberOrNull(json, "allowed_tools"), choice);
  if (type != "function") {
    return WrongType("tool_choice.type", R"("function" or "allowed_tools")", type);
  }
  choice = {.mode = ToolChoice::Mode::kRequired, .parallel = false};
  return AddToolName(json, "tool_choice", choice);
}

}  // namespace

std::optional<OutputFormat> ReadOutputFormat(Fields& fields) {
  Formats formats;
  if (const Json* format = fields.Find("response_format")) {
    fields.Check(AddResponseFormat(*format, formats));
  }
  if (const Json* outputs = fields.Find("structured_outputs")) {
    fields.Check(AddStructuredOutputs(*outputs, formats));
  }
  for (const auto& [name, kind] : kTopLevel) {
    fields.Check(AddFormat(fields.Find(name), name, kind, formats));
  }
  absl::StatusOr<std::optional<OutputFormat>> format = OnlyFormat(std::move(formats));
  fields.Check(format.status());
  return std::move(format).value_or(std::nullopt);
}

ToolChoice ReadToolChoice(Fields& fields) {
  ToolChoice choice;
  fields.Read("parallel_tool_calls", choice.parallel);
  if (const Json* json = fields.Find("tool_choice")) fields.Check(ReadChoice(*json, choice));
  return choice;
}

ReasoningOutput ReadReasoningOutput(Fields& fields) {
  bool separate = true;
  bool included = true;
  std::string format;
  fields.Read("separate_reasoning", separate);
  fields.Read("include_reasoning", included);
  fields.Read("reasoning_format", format);
  if (!included) return ReasoningOutput::kOmitted;
  return separate && format != "none" ? ReasoningOutput::kSeparate : ReasoningOutput::kInContent;
}

}  // namespace sluice
