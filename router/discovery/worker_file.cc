#include "router/discovery/worker_file.h"

#include <yaml-cpp/yaml.h>

#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "engine/base/files.h"
#include "engine/base/status.h"
#include "engine/base/text_file.h"
#include "router/discovery/address.h"
#include "router/excerpt.h"

namespace sluice {
namespace {

using Addresses = std::vector<std::string>;

constexpr uint64_t kLargestFile = 1 << 20;
constexpr const char* kForm = "Write \"workers:\" and under it a line \"- host:port\" for each";

std::string LineOf(const YAML::Mark& mark) { return Message("line ", mark.line + 1); }

// The parser would pass over all but the first document without a word.
absl::Status CheckOneDocument(const std::string& text, const YAML::Node& root) {
  int number = 0;
  bool ended = false;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    if (number++ <= root.Mark().line) continue;
    const bool marker = absl::StartsWith(line, "---") || absl::StartsWith(line, "...");
    ended |= marker;
    const absl::string_view content = absl::StripAsciiWhitespace(line.substr(marker ? 3 : 0));
    if (ended && !content.empty() && content.front() != '#') {
      return InvalidArgument("line ", number, " is in a second YAML document. Join the lists");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<YAML::Node> FindList(const YAML::Node& root) {
  if (!root.IsMap()) return root;
  std::optional<YAML::Node> list;
  for (const auto& member : root) {
    const std::string& key = member.first.Scalar();
    if (key != "workers" || list) {
      return InvalidArgument(LineOf(member.first.Mark()), ": the key \"", Excerpt(key), "\" is ",
                             key == "workers" ? "repeated. " : "unknown. ", kForm);
    }
    list.emplace(member.second);
  }
  return list.value_or(root);
}

absl::StatusOr<Addresses> ReadList(const YAML::Node& list) {
  if (!list.IsSequence()) {
    return InvalidArgument("it holds no list. ", kForm, ", or \"workers: []\" for none");
  }
  Addresses addresses;
  for (const YAML::Node& entry : list) {
    if (!entry.IsScalar()) {
      return InvalidArgument("entry ", addresses.size() + 1,
                             " is not an address. Write host:port with no space, and put an IPv6"
                             " address in quotes");
    }
    const absl::StatusOr<WorkerAddress> address = ParseWorkerAddress(entry.Scalar());
    if (!address.ok()) return WithContext(address.status(), LineOf(entry.Mark()));
    addresses.push_back(address->ToString());
  }
  return addresses;
}

absl::StatusOr<Addresses> Parse(const std::string& text) {
  try {
    const YAML::Node root = YAML::Load(text);
    ASSIGN_OR_RETURN(const YAML::Node list, FindList(root));
    ASSIGN_OR_RETURN(Addresses addresses, ReadList(list));
    RETURN_IF_ERROR(CheckOneDocument(text, root));
    return addresses;
  } catch (const YAML::Exception& error) {
    return InvalidArgument(LineOf(error.mark), " is not YAML (", Excerpt(error.msg), "). ", kForm,
                           ", with no tabs and with an IPv6 address in quotes");
  }
}

}  // namespace

absl::StatusOr<Addresses> ReadWorkerFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (file.size() > kLargestFile) {
    return InvalidArgument(path.string(), " is ", FormatBytes(file.size()),
                           ", and a list of workers may be at most ", FormatBytes(kLargestFile));
  }
  ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  absl::StatusOr<Addresses> addresses = Parse(WithUnixLineEnds(std::move(text)));
  if (!addresses.ok()) return WithContext(addresses.status(), path.string());
  return addresses;
}

}  // namespace sluice
