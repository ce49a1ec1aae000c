#include "engine/base/flags_translator.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/json.h"
#include "engine/base/status.h"
#include "engine/base/suggestion.h"

namespace sluice {
namespace {

using Setting = FlagTranslator::Setting;
using Takes = ForeignFlag::Takes;
using Verdict = ForeignFlag::Verdict;

constexpr std::string_view kSwitchValues = "on off auto true false 1 0";

bool Lists(std::string_view list, const std::string& word) {
  return std::ranges::count(ListedWords(list), word) > 0;
}

// "1.0" is the value "1".
bool ListsValue(std::string_view list, const std::string& value) {
  return std::ranges::any_of(ListedWords(list), [&](const std::string& listed) {
    double a = 0;
    double b = 0;
    return listed == value ||
           (absl::SimpleAtod(listed, &a) && absl::SimpleAtod(value, &b) && a == b);
  });
}

// Not "-", and not a negative number.
bool LooksLikeFlag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && !absl::ascii_isdigit(word[1]);
}

std::string Hyphenated(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

// "name" or "name=value".
Setting Split(const std::string& word) {
  const size_t equals = word.find('=');
  if (equals == word.npos) return {word};
  return {word.substr(0, equals), {word.substr(equals + 1)}};
}

Takes TakesOf(const Flag& flag) {
  if (std::holds_alternative<bool*>(flag.target)) return Takes::kNothing;
  if (flag.is_switch) return Takes::kSwitch;
  const bool list = std::holds_alternative<std::vector<std::string>*>(flag.target);
  return list && !flag.one_value_each ? Takes::kValues : Takes::kValue;
}

void AppendWords(const Setting& setting, std::vector<std::string>& words) {
  if (setting.values.empty()) words.push_back(setting.name);
  for (const std::string& value : setting.values) {
    // After "--flag=", CLI11 would take the next word for the value.
    words.push_back(value.empty() ? setting.name : setting.name + "=" + value);
    if (value.empty()) words.emplace_back();
  }
}

absl::StatusOr<bool> IsOn(const Setting& setting) {
  if (setting.values.empty()) return true;
  const std::string value = absl::AsciiStrToLower(setting.values.front());
  bool on = value == "on";
  if (on || value == "off" || absl::SimpleAtob(value, &on)) return on;
  return InvalidArgument(setting.name, " is true or false, not \"", setting.values.front(), "\"");
}

}  // namespace

std::vector<std::string> ListedWords(std::string_view list) {
  return absl::StrSplit(std::string(list), ' ', absl::SkipEmpty());
}

std::string JsonMember(const std::string& name, const std::string& value) {
  return DumpJson(name) + ":" + DumpJson(ParseJson(value).value_or(value));
}

absl::StatusOr<std::vector<std::string>> FlagTranslator::TranslateArguments(
    std::span<char* const> arguments) {
  std::vector<std::string> words;
  std::vector<Setting> settings;
  while (!arguments.empty() && std::string_view(arguments.front()) != "--") {
    const std::string word = arguments.front();
    arguments = arguments.subspan(1);
    if (!LooksLikeFlag(word)) {
      words.push_back(word);
      continue;
    }
    Setting setting = Split(word);
    const std::string written = std::exchange(setting.name, Hyphenated(setting.name));
    const std::optional<std::string> key = TakeKey(written, setting.name);
    if (!Knows(setting.name)) {
      return InvalidArgument("there is no flag or place for \"", written, "\".",
                             Suggestion(setting.name));
    }
    RETURN_IF_ERROR(TakeValues(arguments, setting));
    if (key) setting.values = {"{" + JsonMember(*key, setting.values.front()) + "}"};
    RETURN_IF_ERROR(Translate(std::move(setting), written, settings));
  }
  for (const Setting& setting : settings) AppendWords(setting, words);
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

absl::StatusOr<std::vector<Setting>> FlagTranslator::TranslateEntry(
    const std::string& key, std::vector<std::string> values) {
  const std::string name = NameOfKey(key);
  if (!Knows(name)) return InvalidArgument("no flag is named ", name, ".", Suggestion(name));
  std::vector<Setting> settings;
  RETURN_IF_ERROR(Translate({name, std::move(values)}, name, settings));
  return settings;
}

bool FlagTranslator::IsForeignKey(const std::string& key) const {
  const std::string name = NameOfKey(key);
  return FindOwn(name) == nullptr && FindForeign(name) != nullptr;
}

std::vector<std::string> FlagTranslator::AliasesOf(const Flag& flag) const {
  std::vector<std::string> aliases = ListedWords(flag.alias);
  for (const ForeignFlag& row : table()) {
    if (row.becomes != flag.name && row.becomes != flag.name + "=$") continue;
    for (std::string& name : ListedWords(row.names)) {
      if (FindOwn(name) == nullptr && FindRow({name}) == &row) aliases.push_back(std::move(name));
    }
  }
  return aliases;
}

std::span<const ForeignFlag> FlagTranslator::table() const {
  if (command_.foreign_flags == nullptr) return {};
  return *command_.foreign_flags;
}

const Flag* FlagTranslator::FindOwn(const std::string& name) const {
  const auto flag = std::ranges::find_if(command_.flags, [&](const Flag& each) {
    return each.name == name || (!name.empty() && each.alias == name);
  });
  return flag == command_.flags.end() ? nullptr : &*flag;
}

const ForeignFlag* FlagTranslator::FindForeign(const std::string& name) const {
  for (const ForeignFlag& row : table()) {
    if (Lists(row.names, name)) return &row;
  }
  return nullptr;
}

const ForeignFlag* FlagTranslator::FindRow(const Setting& setting) const {
  const std::string command = command_.name.substr(command_.name.rfind(' ') + 1);
  for (const ForeignFlag& row : table()) {
    if (!Lists(row.names, setting.name)) continue;
    if (!row.commands.empty() && !Lists(row.commands, command)) continue;
    if (row.values.empty() ? FindOwn(setting.name) == nullptr
                           : !setting.values.empty() && ListsValue(row.values, setting.values[0])) {
      return &row;
    }
  }
  return nullptr;
}

bool FlagTranslator::Knows(const std::string& name) const {
  return FindOwn(name) != nullptr || FindForeign(name) != nullptr;
}

std::string FlagTranslator::NameOfKey(const std::string& key) const {
  for (const char* dashes : {"--", "-", ""}) {
    if (std::string name = dashes + Hyphenated(key); Knows(name)) return name;
  }
  return "--" + Hyphenated(key);
}

std::string FlagTranslator::Suggestion(const std::string& name) const {
  std::vector<std::string> names;
  for (const Flag& flag : command_.flags) {
    if (LooksLikeFlag(flag.name)) names.push_back(flag.name);
    std::ranges::move(AliasesOf(flag), std::back_inserter(names));
  }
  for (const ForeignFlag& row : table()) {
    if (row.verdict == Verdict::kOwn || !row.becomes.empty()) continue;
    std::ranges::move(ListedWords(row.names), std::back_inserter(names));
  }
  return DidYouMean(name, names);
}

std::optional<std::string> FlagTranslator::TakeKey(const std::string& written,
                                                   std::string& name) const {
  const size_t dot = name.find('.');
  const ForeignFlag* row = dot == name.npos ? nullptr : FindRow({name.substr(0, dot)});
  if (row == nullptr || row->takes != Takes::kValue || !row->becomes.empty()) return std::nullopt;
  name.resize(dot);
  return written.substr(dot + 1);
}

absl::Status FlagTranslator::TakeValues(std::span<char* const>& words, Setting& setting) const {
  const Flag* own = FindOwn(setting.name);
  const Takes takes = own != nullptr ? TakesOf(*own) : FindForeign(setting.name)->takes;
  const auto take = [&] {
    setting.values.emplace_back(words.front());
    words = words.subspan(1);
  };
  if (takes == Takes::kNothing) return absl::OkStatus();
  if (takes == Takes::kSwitch && setting.values.empty()) {
    if (!words.empty() && Lists(kSwitchValues, words.front())) {
      take();
    } else {
      setting.values = {"on"};
    }
  }
  if (setting.values.empty()) {
    if (words.empty()) return InvalidArgument(setting.name, " needs a value");
    take();
  }
  while (takes == Takes::kValues && !words.empty() && !LooksLikeFlag(words.front())) take();
  return absl::OkStatus();
}

absl::Status FlagTranslator::Translate(Setting setting, const std::string& written,
                                       std::vector<Setting>& out) {
  const Flag* own = FindOwn(setting.name);
  if (own != nullptr) setting.name = own->name;
  const ForeignFlag* row = FindRow(setting);
  if (row == nullptr && own != nullptr) {
    out.push_back(std::move(setting));
    return absl::OkStatus();
  }
  if (row == nullptr || row->verdict == Verdict::kOwn) {
    const std::string meaning =
        setting.name == Hyphenated(written) ? "" : " (" + setting.name + ")";
    return InvalidArgument(written, meaning, " is not a flag of this command");
  }
  if (row->takes != Takes::kNothing) return Apply(*row, setting, written, out);
  ASSIGN_OR_RETURN(const bool on, IsOn(setting));
  if (on) return Apply(*row, {setting.name}, written, out);
  const std::string opposite = "--no-" + setting.name.substr(2);
  return Knows(opposite) ? Translate({opposite}, opposite, out) : absl::OkStatus();
}

absl::Status FlagTranslator::Apply(const ForeignFlag& row, const Setting& setting,
                                   const std::string& written, std::vector<Setting>& out) {
  // Any other value may be a secret.
  const std::string shown = row.values.empty() ? written : written + " " + setting.values.front();
  if (row.verdict == Verdict::kRefused) {
    return InvalidArgument(shown, " is not supported. ", row.note);
  }
  if (row.verdict == Verdict::kNoticed) {
    const std::string fate = row.becomes.empty() ? "ignored" : Message("taken as ", row.becomes);
    notices_.push_back(Message(shown, " is ", fate, ". ", row.note));
  }
  for (const std::string& value :
       setting.values.empty() ? std::vector<std::string>(1) : setting.values) {
    absl::StatusOr<std::vector<std::string>> words = std::vector<std::string>();
    if (row.expand != nullptr) words = row.expand(value);
    RETURN_IF_ERROR(WithContext(words.status(), written));
    if (!row.becomes.empty()) {
      words->push_back(absl::StrReplaceAll(std::string(row.becomes), {{"$", value}}));
    }
    for (const std::string& word : *words) {
      Setting next = Split(word);
      if (LooksLikeFlag(word)) {
        const ForeignFlag* part = row.expand != nullptr ? FindRow(next) : nullptr;
        const bool only_part_noticed = part != nullptr && part->verdict == Verdict::kNoticed;
        const std::string source =
            only_part_noticed ? Message(next.name, ", from ", written, ",") : written;
        RETURN_IF_ERROR(Translate(std::move(next), source, out));
      } else {
        environment_.emplace(next.name, next.values.front());
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace sluice
