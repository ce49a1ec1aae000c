// `sluice generate`: the answer to one prompt, or to a file of them.

#include <sys/ioctl.h>
#include <unistd.h>

#include <filesystem>

#include "absl/strings/ascii.h"
#include "engine/base/flags_foreign.h"
#include "engine/base/log.h"
#include "engine/base/usage_error.h"
#include "tools/cli/batch.h"
#include "tools/cli/interrupt.h"
#include "tools/cli/shown_answer.h"
#include "tools/cli/text_input.h"
#include "tools/client/replies.h"
#include "tools/commands.h"

namespace sluice {
namespace cli {
namespace {

struct GenerateOptions : ClientOptions {
  std::string input_format = "auto";
  bool chat = false;
  bool json = false;
  bool no_display_prompt = false;
  int max_concurrency = 256;
};

Command GenerateCommand(GenerateOptions& options) {
  return ClientCommand(
      "sluice generate",
      "Continues a prompt from --prompt, --file or standard input, or answers a JSON or JSONL "
      "file\n"
      "of prompts and dialogs. Answers go to standard output, and all else to standard error.",
      {{.name = "--input-format",
        .target = &options.input_format,
        .help = "Whether the file is one prompt or many; auto goes by the ending of its name",
        .choices = {"auto", "text", "json", "jsonl"}},
       {"--chat", &options.chat,
        "Sends each prompt as a user's message, through the chat template"},
       {"--json", &options.json, "Prints one prompt's result as a line of JSON, as for many"},
       {"--no-display-prompt", &options.no_display_prompt,
        "On a terminal, does not show the prompt before its continuation"},
       {"--max-concurrency", &options.max_concurrency, "The most prompts under way at once",
        Flag::Range{1, 1 << 16}}},
      options);
}

std::string InputFormat(const GenerateOptions& options) {
  if (options.input_format != "auto") return options.input_format;
  const std::string ending =
      absl::AsciiStrToLower(std::filesystem::path(options.file).extension().string());
  if (ending == ".jsonl" || ending == ".ndjson") return "jsonl";
  return ending == ".json" ? "json" : "text";
}

absl::StatusOr<std::vector<Entry>> ReadEntries(const GenerateOptions& options) {
  const std::string format = InputFormat(options);
  if (format == "text") {
    ASSIGN_OR_RETURN(const std::string prompt, Prompt(options));
    return std::vector<Entry>{{"the prompt", nullptr, Json{{"prompt", prompt}}}};
  }
  if (!options.prompt.empty()) return UsageError("give --prompt or a file of them, not both");
  ASSIGN_OR_RETURN(const std::string text, ReadText(options.file));
  absl::StatusOr<std::vector<Entry>> entries = ParsePromptFile(text, format == "jsonl");
  RETURN_IF_ERROR(WithContext(entries.status(), DisplayName(options.file)));
  for (const std::string& doubt : DoubtsAboutFields(*entries)) {
    LogWarning(DisplayName(options.file), ", ", doubt);
  }
  return entries;
}

// Makes a text a user's message if `chat`, and gives a dialog without a system message this one.
void Frame(bool chat, const std::string& system, Json& request) {
  if (chat && MemberOrNull(request, "prompt").is_string()) {
    Json message = ChatMessage("user", request["prompt"]);
    request.erase("prompt");
    Json& messages = request["messages"];
    if (!messages.is_array()) messages = Json::array();
    messages.push_back(std::move(message));
  }
  const Json& messages = MemberOrNull(request, "messages");
  if (system.empty() || !messages.is_array() || messages.empty()) return;
  const std::string_view role = TextOf(messages.front(), "role");
  if (role == "system" || role == "developer") return;
  request["messages"].insert(request["messages"].begin(), ChatMessage("system", system));
}

// An entry's field outranks a flag, whichever of its spellings each has.
Json WithEntry(Json fields, const Json& entry) {
  for (const char* spellings :
       {"max_tokens max_completion_tokens n_predict", "repetition_penalty repeat_penalty",
        "response_format structured_outputs guided_json guided_regex guided_choice guided_grammar "
        "json_schema grammar"}) {
    const std::vector<std::string> names = ListedWords(spellings);
    if (std::ranges::none_of(names, [&](const auto& name) { return entry.contains(name); }))
      continue;
    for (const std::string& name : names) fields.erase(name);
  }
  fields.update(entry);
  return fields;
}

void WarnOfUnreadInput(const GenerateOptions& options) {
  int bytes = 0;
  if (options.prompt.empty() || isatty(STDIN_FILENO) != 0) return;
  if (ioctl(STDIN_FILENO, FIONREAD, &bytes) != 0 || bytes == 0) return;
  LogWarning(
      "Standard input is not read beside --prompt. To send both, give the instruction with -sys.");
}

// All that can be wrong with the input shows here, before a load that may take minutes.
absl::StatusOr<std::vector<Entry>> PrepareRequests(const GenerateOptions& options) {
  ASSIGN_OR_RETURN(const Json fields, RequestFields(options));
  ASSIGN_OR_RETURN(const std::string system, SystemPrompt(options));
  ASSIGN_OR_RETURN(std::vector<Entry> entries, ReadEntries(options));
  for (Entry& entry : entries) {
    if (!entry.request.ok()) continue;
    Json request = WithEntry(fields, *entry.request);
    Frame(options.chat || !system.empty(), system, request);
    entry.request = std::move(request);
  }
  return entries;
}

absl::Status Generate(GenerateOptions options) {
  RETURN_IF_ERROR(AsUsageError(CheckOptions(options)));
  if (options.prompt.empty() && options.file.empty()) {
    if (isatty(STDIN_FILENO) != 0) {
      return UsageError(
          "no prompt was given. Use -p TEXT, -f FILE or a pipe, or \"sluice chat\" to converse.");
    }
    options.file = kStandardInput;
  }
  ASSIGN_OR_RETURN(std::vector<Entry> entries, PrepareRequests(options));
  ASSIGN_OR_RETURN(const auto client, ModelClient::Open(options, options.max_concurrency));
  WarnOfUnreadInput(options);
  CatchInterrupts();
  if (options.json || InputFormat(options) != "text" ||
      MemberOrNull(*entries.front().request, "n") > 1) {
    const std::string source = options.file.empty() ? "--prompt" : DisplayName(options.file);
    return RunBatch(*client, std::move(entries), source, options);
  }
  const Json& request = *entries.front().request;
  if (OutputIsTerminal() && ErrorIsTerminal() && !options.no_display_prompt) {
    Aside(options.color).Highlight(TextOf(request, "prompt"));
  }
  return AskAndShow(*client, request, options, /*verbatim=*/!OutputIsTerminal()).status;
}

}  // namespace
}  // namespace cli

int RunGenerate(std::span<char* const> arguments) {
  cli::GenerateOptions options;
  const std::optional<int> exit_code = ParseCommandLine(cli::GenerateCommand(options), arguments);
  return exit_code ? *exit_code : cli::ExitCodeOf(cli::Generate(std::move(options)));
}

}  // namespace sluice
