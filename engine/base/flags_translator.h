#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/flags.h"
#include "engine/base/flags_foreign.h"

namespace sluice {

// `"name":value`, with the value as JSON if it is that, and else as a string.
std::string JsonMember(const std::string& name, const std::string& value);

// Puts flags as people write them, with underscores, aliases and other programs' names, into a
// command's own terms. It refuses an unknown one, with a suggestion. Values are not checked.
class FlagTranslator {
 public:
  struct Setting {
    std::string name;
    std::vector<std::string> values;
  };

  // `command` must outlive it.
  explicit FlagTranslator(const Command& command) : command_(command) {}

  // A command line in which every flag has its own name, and no operand follows a flag's values.
  absl::StatusOr<std::vector<std::string>> TranslateArguments(std::span<char* const> arguments);

  // For an entry of a configuration file, whose key has no dashes.
  absl::StatusOr<std::vector<Setting>> TranslateEntry(const std::string& key,
                                                      std::vector<std::string> values);

  // Whether the key names a flag that only another program has.
  bool IsForeignKey(const std::string& key) const;

  // The other names that mean just this flag.
  std::vector<std::string> AliasesOf(const Flag& flag) const;

  // What the flags so far ask for besides. Of a variable's values the first is kept.
  const std::vector<std::string>& notices() const { return notices_; }
  const std::map<std::string, std::string>& environment() const { return environment_; }

 private:
  std::span<const ForeignFlag> table() const;
  const Flag* FindOwn(const std::string& name) const;
  const ForeignFlag* FindForeign(const std::string& name) const;
  const ForeignFlag* FindRow(const Setting& setting) const;
  bool Knows(const std::string& name) const;
  std::string NameOfKey(const std::string& key) const;
  std::string Suggestion(const std::string& name) const;

  // vLLM's "--object.key value" for --object '{"key": value}'. Returns the key, if there is one.
  std::optional<std::string> TakeKey(const std::string& written, std::string& name) const;

  // Moves what belongs to the flag from the front of `words` into its values.
  absl::Status TakeValues(std::span<char* const>& words, Setting& setting) const;

  // `written` is the name that the user gave.
  absl::Status Translate(Setting setting, const std::string& written, std::vector<Setting>& out);
  absl::Status Apply(const ForeignFlag& row, const Setting& setting, const std::string& written,
                     std::vector<Setting>& out);

  const Command& command_;
  std::vector<std::string> notices_;
  std::map<std::string, std::string> environment_;
};

}  // namespace sluice
