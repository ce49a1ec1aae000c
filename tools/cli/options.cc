#include "tools/cli/options.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "engine/base/log.h"
#include "engine/base/usage_error.h"
#include "engine/text/utf8.h"
#include "tools/cli/peer_flags.h"
#include "tools/cli/text_input.h"
#include "tools/client/http_client.h"

namespace sluice::cli {
namespace {

constexpr double kLargestBias = 100;

Flag Text(std::string name, std::string* target, std::string help) {
  return {.name = std::move(name), .target = target, .help = std::move(help), .refuse_empty = true};
}

Flag Repeatable(std::string name, std::vector<std::string>* target, const std::string& help) {
  return {.name = std::move(name),
          .target = target,
          .help = help + "; repeatable",
          .refuse_empty = true,
          .one_value_each = true};
}

Flags Only(Flags flags, std::string_view names) {
  std::erase_if(flags, [&](const Flag& flag) {
    return std::ranges::count(ListedWords(names), flag.name) == 0;
  });
  return flags;
}

Flags PromptFlags(ClientOptions& options) {
  return {
      Text("--prompt", &options.prompt, "The prompt, or a chat's first message"),
      Text("--file", &options.file, "A file that holds it; - is standard input"),
      {"--system-prompt", &options.system_prompt, "A system message before the conversation"},
      Text("--system-prompt-file", &options.system_prompt_file, "A file that holds it"),
      {"--no-escape", &options.no_escape,
       "Leaves \\n and the like as they are in --prompt, --system-prompt and --stop"},
      {"--timings", &options.timings, "Prints the times of the load, the prefill and the decode"},
      {.name = "--color",
       .target = &options.color,
       .help = "Colours what is not the answer; alone it means on",
       .choices = {"auto", "on", "off"},
       .is_switch = true},
  };
}

Flags RequestFlags(ClientOptions& options) {
  constexpr Flag::Range kPenalty = {-2, 2};
  return {
      {"--seed", &options.seed, "Makes the answer repeat (default: random)",
       Flag::Range{-9.2e18, 9.2e18}},
      {"--presence-penalty", &options.presence_penalty, "On tokens of the answer, once", kPenalty},
      {"--frequency-penalty", &options.frequency_penalty, "The same, for each use", kPenalty},
      Repeatable("--logit-bias", &options.logit_bias, "A token's id and bias: 15043+1, 2-inf"),
      Repeatable("--stop", &options.stop, "A text that ends the answer"),
      {"--ignore-eos", &options.ignore_eos, "Goes on past the end of sequence"},
      Text("--json-schema", &options.json_schema, "A JSON schema that the answer follows"),
      Text("--json-schema-file", &options.json_schema_file, "A file that holds it"),
      Text("--grammar", &options.grammar, "A grammar in GBNF that the answer follows"),
      Text("--grammar-file", &options.grammar_file, "A file that holds it"),
      Repeatable("--chat-template-kwargs", &options.chat_template_kwargs,
                 "A JSON object of variables for the chat template"),
      Repeatable("--extra-body", &options.extra_body, "A JSON object of further request fields"),
  };
}

Flags ServerFlags(ClientOptions& options) {
  const Flags own = {
      Text("--url", &options.url,
           "A running server to ask, such as http://127.0.0.1:8000, in place of loading a model"),
      {.name = "--api-key",
       .target = &options.api_key,
       .help = "Sent to it as a bearer token",
       .environment = "SLUICE_API_KEY"},
      {"--timeout", &options.timeout, "Seconds that one answer may take; 0 for no limit",
       Flag::Range{0, 1e6}}};
  return Concatenate({own, Only(ClientTlsFlags(kTlsPrefix, options.tls),
                                "--ssl-certfile --ssl-keyfile --ssl-ca-certs")});
}

Flags LocalFlags(ClusterOptions& options) {
  return Concatenate({ClusterFlags(options),
                      Only(RouterFlags(options.router), "--chat-template --trust-special-tokens")});
}

void WarnOfLocalFlags(ClusterOptions given) {
  ClusterOptions plain;
  plain.operand = given.operand;
  plain.replica.model = given.replica.model;
  plain.replica.sampling = given.replica.sampling;
  const std::vector<std::string> defaults = ToArguments(LocalFlags(plain));
  for (const std::string& argument : ToArguments(LocalFlags(given))) {
    if (std::ranges::count(defaults, argument) > 0) continue;
    LogWarning(argument.substr(0, argument.find('=')), " has no effect with --url.");
  }
}

absl::StatusOr<std::string> Typed(const char* flag, const std::string& text, bool no_escape) {
  std::string result = no_escape ? text : Unescaped(text);
  RETURN_IF_ERROR(AsUsageError(WithContext(ValidateUtf8(result), flag)));
  return result;
}

absl::StatusOr<std::string> TextOrFile(const char* flag, const std::string& text,
                                       const std::string& file, bool no_escape) {
  if (file.empty()) return Typed(flag, text, no_escape);
  if (!text.empty()) return UsageError("give ", flag, " or a file, not both");
  return ReadPrompt(file);
}

absl::StatusOr<Json> ParseObject(const std::string& source, const std::string& text) {
  absl::StatusOr<Json> json = ParseJson(text);
  RETURN_IF_ERROR(WithContext(json.status(), source));
  if (!json->is_object()) return InvalidArgument(source, " must be a JSON object");
  return json;
}

absl::StatusOr<Json> ObjectOfFlag(const char* flag, const std::string& text) {
  absl::StatusOr<Json> json = ParseObject(flag, text);
  RETURN_IF_ERROR(AsUsageError(json.status()));
  return json;
}

absl::Status AddBias(const std::string& text, Json& fields) {
  const size_t sign = text.find_first_of("+-");
  int id = 0;
  double bias = 0;
  if (sign == text.npos || !absl::SimpleAtoi(text.substr(0, sign), &id) ||
      !absl::SimpleAtod(text.substr(sign), &bias) || std::isnan(bias)) {
    return UsageError("--logit-bias is \"", text, "\", and not of the form 15043+1 or 2-inf");
  }
  fields["logit_bias"][std::to_string(id)] = std::clamp(bias, -kLargestBias, kLargestBias);
  return absl::OkStatus();
}

absl::Status AddSchema(const ClientOptions& options, Json& fields) {
  ASSIGN_OR_RETURN(const std::string text, TextOrFile("--json-schema", options.json_schema,
                                                      options.json_schema_file, true));
  if (text.empty()) return absl::OkStatus();
  const std::string& file = options.json_schema_file;
  ASSIGN_OR_RETURN(const Json schema, file.empty() ? ObjectOfFlag("--json-schema", text)
                                                   : ParseObject(DisplayName(file), text));
  fields["response_format"] = {{"type", "json_schema"},
                               {"json_schema", {{"name", "answer"}, {"schema", schema}}}};
  return absl::OkStatus();
}

Json SamplingFields(const ClientOptions& options) {
  const SamplingOptions& sampling = options.cluster.replica.sampling;
  Json fields = Json::object();
  const auto add = [&](const char* name, const auto& value) {
    if (value) fields[name] = *value;
  };
  add("temperature", sampling.temperature);
  add("top_k", sampling.top_k);
  add("top_p", sampling.top_p);
  add("min_p", sampling.min_p);
  add("repetition_penalty", sampling.repetition_penalty);
  if (sampling.max_tokens != SamplingOptions::kNoLimit) add("max_tokens", sampling.max_tokens);
  add("seed", options.seed);
  add("presence_penalty", options.presence_penalty);
  add("frequency_penalty", options.frequency_penalty);
  if (options.ignore_eos) fields["ignore_eos"] = true;
  return fields;
}

}  // namespace

Command ClientCommand(std::string name, std::string description, const Flags& own,
                      ClientOptions& options) {
  return {.name = std::move(name),
          .description = std::move(description),
          .flags = Concatenate({PromptFlags(options), own, RequestFlags(options),
                                ServerFlags(options), LocalFlags(options.cluster)}),
          .foreign_flags = &PeerFlags(),
          .log_level = "warning"};
}

absl::Status CheckOptions(ClientOptions options) {
  const std::string& url = options.url;
  if (url.empty() && options.cluster.model().empty()) {
    return InvalidArgument(
        "no model was given. Name one, as in -m model.gguf, or a running server, as in "
        "--url http://127.0.0.1:8000.");
  }
  const TlsOptions& tls = options.tls;
  if (!url.starts_with("https://") && !(tls.ca_certs + tls.certfile + tls.keyfile).empty()) {
    return InvalidArgument("the --ssl flags need a --url that starts with https://");
  }
  if (url.empty()) return absl::OkStatus();
  if (!url.starts_with("http://") && !url.starts_with("https://")) {
    return InvalidArgument("--url \"", url, "\" must start with http:// or https://");
  }
  WarnOfLocalFlags(std::move(options.cluster));
  return CheckApiKey(options.api_key);
}

absl::StatusOr<Json> RequestFields(const ClientOptions& options) {
  Json fields = SamplingFields(options);
  for (const std::string& bias : options.logit_bias) RETURN_IF_ERROR(AddBias(bias, fields));
  for (const std::string& stop : options.stop) {
    ASSIGN_OR_RETURN(fields["stop"].emplace_back(), Typed("--stop", stop, options.no_escape));
  }
  RETURN_IF_ERROR(AddSchema(options, fields));
  ASSIGN_OR_RETURN(const std::string grammar,
                   TextOrFile("--grammar", options.grammar, options.grammar_file, true));
  if (!grammar.empty()) fields["structured_outputs"]["grammar"] = grammar;
  for (const std::string& text : options.chat_template_kwargs) {
    ASSIGN_OR_RETURN(const Json variables, ObjectOfFlag("--chat-template-kwargs", text));
    fields["chat_template_kwargs"].update(variables);
  }
  for (const std::string& text : options.extra_body) {
    ASSIGN_OR_RETURN(const Json extra, ObjectOfFlag("--extra-body", text));
    fields.update(extra);
  }
  return fields;
}

absl::StatusOr<std::string> Prompt(const ClientOptions& options) {
  return TextOrFile("--prompt", options.prompt, options.file, options.no_escape);
}

absl::StatusOr<std::string> SystemPrompt(const ClientOptions& options) {
  return TextOrFile("--system-prompt", options.system_prompt, options.system_prompt_file,
                    options.no_escape);
}

}  // namespace sluice::cli
