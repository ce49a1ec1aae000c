// `sluice chat`: a conversation on the terminal.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/base/suggestion.h"
#include "engine/base/text_file.h"
#include "engine/base/usage_error.h"
#include "engine/text/utf8.h"
#include "tools/cli/conversation.h"
#include "tools/cli/interrupt.h"
#include "tools/cli/line_editor.h"
#include "tools/cli/terminal.h"
#include "tools/commands.h"

namespace sluice {
namespace cli {
namespace {

constexpr std::string_view kFence = R"(""")";

constexpr char kHelp[] = R"(/clear        Start a new conversation
/system TEXT  Set the system message; without TEXT, remove it
/retry        Answer the last message again
/undo         Forget the last message and its answer
/exit         Leave, as Ctrl-D does
Ctrl-C stops an answer. For several lines, paste them, end each but the last with \,
or put them between two """.
)";

struct ChatOptions : ClientOptions {
  bool single_turn = false;
};

struct Input {
  std::string text;
  bool fenced = false;  // Then it is a message, whatever it looks like.
};

std::optional<Input> ReadFenced(LineEditor& editor, std::string text) {
  while (!text.ends_with(kFence)) {
    const std::optional<std::string> line = editor.ReadLine("... ");
    if (!line && (Interrupted() || editor.interactive())) return std::nullopt;
    text += line ? "\n" + *line : std::string(kFence);
  }
  text.resize(text.size() - kFence.size());
  if (text.starts_with('\n')) text.erase(0, 1);
  if (text.ends_with('\n')) text.pop_back();
  return Input{std::move(text), /*fenced=*/true};
}

// Empty at the end of the input, and on an interrupt.
std::optional<Input> ReadInput(LineEditor& editor) {
  std::optional<std::string> text = editor.ReadLine("> ");
  if (!text) return std::nullopt;
  // Quotes that close in mid-line, as around a docstring, are part of the message.
  const bool quotes = text->find(kFence, kFence.size()) != text->npos && !text->ends_with(kFence);
  if (text->starts_with(kFence) && !quotes) return ReadFenced(editor, text->substr(kFence.size()));
  while (text->ends_with('\\')) {
    const std::optional<std::string> line = editor.ReadLine("... ");
    if (Interrupted()) return std::nullopt;
    if (!line) break;
    text->back() = '\n';
    *text += *line;
  }
  return Input{*std::move(text)};
}

// "/clear", but neither "/etc/hosts" nor Qwen's "/no_think". Empty for a message.
std::string CommandOf(const Input& input) {
  std::string word = input.text.substr(0, input.text.find_first_of(" \n"));
  if (input.fenced || word.size() < 2 || word[0] != '/') return "";
  const bool plain = word == "/?" || std::all_of(word.begin() + 1, word.end(), absl::ascii_islower);
  return plain ? word : "";
}

bool IsFarewell(const std::string& command) {
  return command == "/exit" || command == "/quit" || command == "/bye";
}

absl::Status Obey(const std::string& command, const std::string& argument,
                  Conversation& conversation, const Aside& aside) {
  if (command == "/retry" || command == "/regen") return conversation.Retry();
  if (command == "/undo") {
    RETURN_IF_ERROR(conversation.Undo());
    aside.Dim("The last exchange is forgotten.\n");
  } else if (command == "/clear") {
    conversation.Clear();
    aside.Dim("The conversation is forgotten.\n");
  } else if (command == "/system") {
    conversation.set_system(argument);
    aside.Dim(argument.empty() ? "There is no system message.\n" : "The system message is set.\n");
  } else if (command == "/help" || command == "/?") {
    aside.Dim(kHelp);
  } else {
    return InvalidArgument(
        "There is no command ", command, ".",
        DidYouMean(command, {"/clear", "/system", "/retry", "/undo", "/exit", "/help"}),
        R"( /help lists them, and between two """ it is a message.)");
  }
  return absl::OkStatus();
}

absl::Status Handle(const Input& input, Conversation& conversation, const Aside& aside) {
  RETURN_IF_ERROR(WithContext(ValidateUtf8(input.text), "the message"));
  RETURN_IF_ERROR(WithContext(DecodeText(input.text).status(), "the message"));
  if (absl::StripAsciiWhitespace(input.text).empty()) return absl::OkStatus();
  const std::string command = CommandOf(input);
  if (command.empty()) return conversation.Say(input.text);
  const std::string argument(absl::StripAsciiWhitespace(input.text.substr(command.size())));
  return Obey(command, argument, conversation, aside);
}

// On a terminal, a failure or Ctrl-C ends only the turn. A script would go on with a conversation
// that it did not mean, so there either ends all.
absl::Status Converse(std::optional<Input> input, LineEditor& editor, Conversation& conversation,
                      const Aside& aside) {
  for (;; input.reset()) {
    if (!input) input = ReadInput(editor);
    if (!input) {
      if (!editor.interactive() || !ForgetCtrlC()) return absl::OkStatus();
      aside.Dim("Ctrl-D or /exit leaves.\n");
      continue;
    }
    if (IsFarewell(CommandOf(*input))) return absl::OkStatus();
    absl::Status status = Handle(*input, conversation, aside);
    if (!editor.interactive()) {
      RETURN_IF_ERROR(status);
      continue;
    }
    ForgetCtrlC();
    if (Interrupted() || absl::IsAborted(status)) return status;
    if (absl::IsCancelled(status)) {
      aside.Dim("Stopped.\n");
    } else if (!status.ok()) {
      aside.Error(Message(status.message(), "\n"));
    }
    aside.Dim("\n");
  }
}

absl::Status Chat(const ChatOptions& options) {
  RETURN_IF_ERROR(AsUsageError(CheckOptions(options)));
  ASSIGN_OR_RETURN(Json fields, RequestFields(options));
  ASSIGN_OR_RETURN(std::string system, SystemPrompt(options));
  ASSIGN_OR_RETURN(const std::string prompt, Prompt(options));
  LineEditor editor;
  ASSIGN_OR_RETURN(const auto client, ModelClient::Open(options));
  CatchInterrupts();

  const Aside aside(options.color);
  Conversation conversation(*client, options, std::move(fields), std::move(system));
  std::optional<Input> first;
  if (!prompt.empty()) first = Input{prompt, /*fenced=*/true};
  if (options.single_turn) {
    if (!first) first = ReadInput(editor);
    return first ? Handle(*first, conversation, aside) : absl::OkStatus();
  }
  if (editor.interactive()) {
    aside.Dim("Chatting with " + client->model() + ". /help lists the commands.\n");
  }
  return Converse(std::move(first), editor, conversation, aside);
}

}  // namespace
}  // namespace cli

int RunChat(std::span<char* const> arguments) {
  cli::ChatOptions options;
  const Command command = cli::ClientCommand(
      "sluice chat", "Converses with a model, or with a running server.",
      {{"--single-turn", &options.single_turn, "Leaves after the first answer"}}, options);
  const std::optional<int> exit_code = ParseCommandLine(command, arguments);
  return exit_code ? *exit_code : cli::ExitCodeOf(cli::Chat(options));
}

}  // namespace sluice
