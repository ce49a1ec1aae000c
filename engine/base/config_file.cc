#include "engine/base/config_file.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/base/text_file.h"

namespace sluice {
namespace {

using Settings = std::vector<FlagTranslator::Setting>;
using Values = std::vector<std::string>;

constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

class ConfigReader {
 public:
  explicit ConfigReader(FlagTranslator& translator) : translator_(translator) {}

  absl::StatusOr<Settings> Read(const std::string& text) {
    try {
      return SettingsOf(YAML::Load(text));
    } catch (const YAML::Exception& error) {
      // The library has no other message, and exports no type, for its limit on depth.
      if (error.msg != YAML::ErrorMsg::BAD_FILE) return InvalidArgument(error.what());
      return InvalidArgument("line ", error.mark.line + 1, " is nested too deeply");
    }
  }

 private:
  absl::StatusOr<Settings> SettingsOf(const YAML::Node& root) {
    if (!root.IsMap() && !root.IsNull()) {
      return InvalidArgument("the file must hold lines such as \"port: 8000\"");
    }
    Settings all;
    std::set<std::string> keys;
    for (const auto& entry : root) {
      std::string key = entry.first.Scalar();
      std::ranges::replace(key, '_', '-');
      if (!keys.insert(key).second) return InvalidArgument(key, " is given twice");
      ASSIGN_OR_RETURN(Values values, ValuesOf(key, entry.second));
      ASSIGN_OR_RETURN(Settings settings, translator_.TranslateEntry(key, std::move(values)));
      std::ranges::move(settings, std::back_inserter(all));
    }
    return all;
  }

  absl::StatusOr<Values> ValuesOf(const std::string& key, const YAML::Node& node) {
    if (node.IsMap() && translator_.IsForeignKey(key)) return AsJsonObject(node);
    Values values;
    if (!node.IsSequence() || node.size() == 0) {
      RETURN_IF_ERROR(AddValue(key, node, values));
      return values;
    }
    for (const auto& item : node) RETURN_IF_ERROR(AddValue(key, item, values));
    return values;
  }

  absl::Status AddValue(const std::string& key, const YAML::Node& node, Values& values) {
    if (!node.IsScalar()) return InvalidArgument(key, " needs a value or a list of values");
    const std::string& text = node.Scalar();
    const bool quoted = node.Tag() == "!";
    if (!quoted && (text.starts_with(kNoBreakSpace) || text.ends_with(kNoBreakSpace))) {
      return InvalidArgument("the value of ", key, " starts or ends with a space");
    }
    RETURN_IF_ERROR(Count(text));
    values.push_back(text);
    return absl::OkStatus();
  }

  // vLLM's files have a map where its command line has a JSON object.
  absl::StatusOr<Values> AsJsonObject(const YAML::Node& map) {
    Values members;
    for (const auto& entry : map) {
      const std::string name = entry.first.Scalar();
      const std::string text = entry.second.IsNull() ? "null" : entry.second.Scalar();
      RETURN_IF_ERROR(Count(name + text));
      members.push_back(JsonMember(name, text));
    }
    return Values{"{" + absl::StrJoin(members, ",") + "}"};
  }

  absl::Status Count(const std::string& value) {
    value_bytes_ += value.size() + 1;
    if (value_bytes_ <= kMaxConfigBytes) return absl::OkStatus();
    return InvalidArgument("its aliases expand to more than ", FormatBytes(kMaxConfigBytes));
  }

  FlagTranslator& translator_;
  size_t value_bytes_ = 0;
};

// Text that was copied from a web page has them, and they look like spaces.
std::string NoBreakSpaceHint(std::string_view text) {
  const size_t place = text.find(kNoBreakSpace);
  if (place == text.npos) return "";
  return Message(" (line ", std::ranges::count(text.substr(0, place), '\n') + 1,
                 " has a no-break space, U+00A0, which YAML does not take for a space)");
}

}  // namespace

absl::StatusOr<Settings> ReadConfigFile(std::istream& file, FlagTranslator& translator) {
  std::string bytes(kMaxConfigBytes + 1, '\0');
  bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
  if (bytes.size() > kMaxConfigBytes) {
    return InvalidArgument("the file is larger than ", FormatBytes(kMaxConfigBytes));
  }
  ASSIGN_OR_RETURN(std::string text, DecodeText(std::move(bytes)));
  text = WithUnixLineEnds(std::move(text));
  absl::StatusOr<Settings> settings = ConfigReader(translator).Read(text);
  if (settings.ok()) return settings;
  return InvalidArgument(settings.status().message(), NoBreakSpaceHint(text));
}

}  // namespace sluice
