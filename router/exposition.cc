#include "router/exposition.h"

#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace sluice {
namespace {

struct Family {
  std::string help;
  std::string type;
  std::string samples;
};

// The metric name that `text` starts with.
absl::string_view NameOf(absl::string_view text) {
  return text.substr(0, text.find_first_of("{ "));
}

void AppendLabelled(absl::string_view sample, size_t replica, std::string& out) {
  const absl::string_view name = NameOf(sample);
  absl::string_view rest = sample.substr(name.size());
  const char* joint = "}";
  if (absl::ConsumePrefix(&rest, "{")) joint = absl::StartsWith(rest, "}") ? "" : ",";
  absl::StrAppend(&out, name, "{replica=\"", replica, "\"", joint, rest, "\n");
}

}  // namespace

std::string MergeExpositions(std::span<const std::string> texts) {
  constexpr size_t kTagSize = sizeof("# HELP ") - 1;
  std::map<absl::string_view, Family> families;
  for (size_t replica = 0; replica < texts.size(); ++replica) {
    absl::string_view current;  // The family that the last comment announced.
    for (const absl::string_view line : absl::StrSplit(texts[replica], '\n', absl::SkipEmpty())) {
      const bool help = absl::StartsWith(line, "# HELP ");
      if (help || absl::StartsWith(line, "# TYPE ")) {
        current = NameOf(line.substr(kTagSize));
        (help ? families[current].help : families[current].type) = absl::StrCat(line, "\n");
      } else if (line.front() != '#') {
        AppendLabelled(line, replica, families[current].samples);
      }
    }
  }
  std::string merged;
  for (const auto& [name, family] : families) {
    absl::StrAppend(&merged, family.help, family.type, family.samples);
  }
  return merged;
}

}  // namespace sluice
