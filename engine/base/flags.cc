#include "engine/base/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <type_traits>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/config_file.h"
#include "engine/base/files.h"
#include "engine/base/flags_translator.h"
#include "engine/base/log.h"
#include "engine/base/one_line.h"
#include "engine/base/usage_error.h"

namespace sluice {
namespace {

std::string& LogLevelFlag() {
  static std::string level = "info";
  return level;
}

std::string& LogFormatFlag() {
  static std::string format = "text";
  return format;
}

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result, const std::string& prefix = "") {
  if (!result.ok()) throw CLI::ValidationError(prefix + std::string(result.status().message()));
  return *std::move(result);
}

class YamlConfig : public CLI::ConfigBase {
 public:
  explicit YamlConfig(FlagTranslator& translator) : translator_(translator) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    std::vector<CLI::ConfigItem> items;
    for (const auto& [name, values] :
         ValueOrThrow(ReadConfigFile(input, translator_), "--config: ")) {
      CLI::ConfigItem& item = items.emplace_back();
      item.name = name.substr(name.find_first_not_of('-'));
      item.inputs = values.empty() ? std::vector<std::string>{"true"} : values;
    }
    return items;
  }

 private:
  FlagTranslator& translator_;
};

// As in vLLM: "4k" is 4,000 and "4K" is 4,096, and so with m and M.
void ExpandSuffix(std::string& text) {
  constexpr std::array<std::pair<char, double>, 4> kUnits = {
      {{'k', 1e3}, {'K', 1 << 10}, {'m', 1e6}, {'M', 1 << 20}}};
  for (const auto& [suffix, unit] : kUnits) {
    double count = 0;
    if (text.ends_with(suffix) && absl::SimpleAtod(text.substr(0, text.size() - 1), &count)) {
      text = absl::StrFormat("%.0f", count * unit);
    }
  }
}

CLI::Validator InRange(Flag::Range range, bool integral) {
  const auto check = [range, integral](std::string& text) {
    if (integral) ExpandSuffix(text);
    double value = 0;
    if (absl::SimpleAtod(text, &value) && value >= range.min && value <= range.max) {
      // CLI11 would take a leading zero for octal.
      while (text.size() > 1 && text[0] == '0' && absl::ascii_isdigit(text[1])) text.erase(0, 1);
      return std::string();
    }
    return absl::StrFormat("\"%s\" is not a number from %.15g to %.15g", text, range.min,
                           range.max);
  };
  return {check, ""};
}

void AddFlag(CLI::App& app, const Flag& flag, const std::vector<std::string>& aliases) {
  const auto add = [&]<typename T>(T* target) {
    if constexpr (std::is_same_v<T, bool>) {
      return app.add_flag(flag.name, *target, flag.help);
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      // CLI11 splits "[a,b]" only where it allows extra values, so a key or a stop stays whole.
      return app.add_option(flag.name, *target, flag.help)->allow_extra_args(!flag.one_value_each);
    } else {
      CLI::Option* option = app.add_option(flag.name, *target, flag.help)->capture_default_str();
      return flag.name.starts_with('-') ? option->take_last() : option;
    }
  };
  CLI::Option* option = std::visit(add, flag.target);
  if (!aliases.empty()) {
    option->description(flag.help + " (also " + absl::StrJoin(aliases, ", ") + ")");
  }
  const bool real = std::holds_alternative<double*>(flag.target) ||
                    std::holds_alternative<std::optional<double>*>(flag.target);
  if (flag.range) option->transform(InRange(*flag.range, !real));
  if (!flag.choices.empty()) option->check(CLI::IsMember(flag.choices));
  if (!flag.environment.empty()) option->envname(flag.environment);
  if (!flag.refuse_empty) return;
  option->check([](const std::string& text) { return text.empty() ? "the value is empty" : ""; });
}

// CLI11 takes an empty variable for an unset one.
void RefuseEmptyVariables(const CLI::App& app, const Flags& flags) {
  for (const Flag& flag : flags) {
    const char* value = flag.refuse_empty ? std::getenv(flag.environment.c_str()) : nullptr;
    if (value != nullptr && *value == '\0' && app.count(flag.name) == 0) {
      throw CLI::ValidationError(flag.environment, "the variable is set but empty");
    }
  }
}

Flags LogFlags() {
  return {{.name = "--log-level",
           .target = &LogLevelFlag(),
           .help = "Hide log lines below this level",
           .choices = {"debug", "info", "warning", "error"}},
          {.name = "--log-format",
           .target = &LogFormatFlag(),
           .help = "Write each log line as text or as a JSON object",
           .choices = {"text", "json"}}};
}

// Those that CLI11 handles itself. Their targets only give their types.
Flags ParserFlags() {
  return {{.name = "--help", .target = static_cast<bool*>(nullptr), .alias = "-h"},
          {"--version", static_cast<bool*>(nullptr)},
          {"--config", static_cast<std::string*>(nullptr)}};
}

int Refuse(const Command& command, const CLI::App& app, const CLI::ParseError& error) {
  std::string reason = error.what();
  if (dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr && !app.remaining().empty()) {
    reason = "there is no flag or place for \"" + app.remaining().front() + "\"";
  }
  std::cerr << command.name << ": " << OnOneLine(reason) << "\nRun \"" << command.name
            << " --help\" for the flags.\n";
  return kUsageExitCode;
}

std::vector<std::string> ValuesOf(const bool* value) { return {*value ? "true" : "false"}; }
std::vector<std::string> ValuesOf(const std::vector<std::string>* values) { return *values; }
std::vector<std::string> ValuesOf(const std::string* value) {
  if (value->empty()) return {};
  return {*value};
}
std::vector<std::string> ValuesOf(const double* value) {
  return {absl::StrFormat("%.17g", *value)};
}
std::vector<std::string> ValuesOf(const std::integral auto* value) {
  return {std::to_string(*value)};
}
template <typename T>
std::vector<std::string> ValuesOf(const std::optional<T>* value) {
  return *value ? ValuesOf(&**value) : std::vector<std::string>();
}

}  // namespace

Flags Concatenate(std::initializer_list<Flags> groups) {
  Flags all;
  for (const Flags& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

std::optional<int> ParseCommandLine(const Command& command, std::span<char* const> arguments) {
  LogLevelFlag() = command.log_level;
  Command whole = command;
  whole.flags = Concatenate({command.flags, LogFlags(), ParserFlags()});
  FlagTranslator translator(whole);

  CLI::App app(command.description, command.name);
  for (const Flag& flag : Concatenate({command.flags, LogFlags()})) {
    AddFlag(app, flag, translator.AliasesOf(flag));
  }
  app.set_config("--config", "", "YAML file of flag names and values; flags win")
      ->transform([](const std::string& path) { return ExpandHome(path).string(); });
  app.config_formatter(std::make_shared<YamlConfig>(translator));
  app.allow_config_extras(CLI::config_extras_mode::error);
  app.set_version_flag("--version", "sluice " SLUICE_VERSION);
  try {
    std::vector<std::string> words = ValueOrThrow(translator.TranslateArguments(arguments));
    std::ranges::reverse(words);  // As CLI11 takes them.
    app.parse(std::move(words));
    RefuseEmptyVariables(app, command.flags);
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error) : Refuse(command, app, error);
  }
  InitLogging(command.name, LogLevelFlag(), LogFormatFlag());
  for (const std::string& notice : translator.notices()) LogWarning(notice);
  for (const auto& [name, value] : translator.environment()) setenv(name.c_str(), value.c_str(), 1);
  return std::nullopt;
}

std::vector<std::string> ToArguments(const Flags& flags) {
  std::vector<std::string> arguments;
  for (const Flag& flag : flags) {
    const auto values =
        std::visit([](const auto* target) { return ValuesOf(target); }, flag.target);
    for (const std::string& value : values)
      arguments.push_back(absl::StrCat(flag.name, "=", value));
  }
  return arguments;
}

const std::string& ParsedLogLevel() { return LogLevelFlag(); }

const std::string& ParsedLogFormat() { return LogFormatFlag(); }

}  // namespace sluice
