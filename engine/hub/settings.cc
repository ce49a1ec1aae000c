#include "engine/hub/settings.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "engine/base/files.h"
#include "engine/base/status.h"
#include "engine/base/text_file.h"
#include "engine/hub/http.h"

namespace sluice::hub {
namespace {

namespace fs = std::filesystem;

// The value of the first of `names` that is set and not empty.
std::string Variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

bool IsOn(const char* name) {
  const std::string value = absl::AsciiStrToUpper(Variable({name}));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

// Expands "~", $NAME and ${NAME}, which Docker and systemd pass on as they are. A name that is not
// set stays.
fs::path ExpandPath(const std::string& path) {
  const std::string text = ExpandHome(path);
  std::string expanded;
  size_t done = 0;
  for (size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at + 1)) {
    const bool braced = text[at + 1] == '{';
    const size_t start = at + (braced ? 2 : 1);
    size_t end = start;
    while (absl::ascii_isalnum(text[end]) || text[end] == '_') ++end;
    const char* value = std::getenv(text.substr(start, end - start).c_str());
    if (value == nullptr || (braced && text[end] != '}')) continue;
    expanded += text.substr(done, at - done) + value;
    done = end + (braced ? 1 : 0);
  }
  return expanded + text.substr(done);
}

std::string HubHome() {
  return Variable({"HF_HOME"}, Variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
}

absl::StatusOr<std::string> ReadEndpoint() {
  std::string endpoint = Variable({"HF_ENDPOINT"}, "https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (Origin(endpoint).empty()) {
    return InvalidArgument("HF_ENDPOINT is \"", endpoint,
                           "\", which is not an http:// or https:// address");
  }
  return endpoint;
}

absl::StatusOr<std::string> ReadToken() {
  if (IsOn("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return std::string();
  std::string source = "HF_TOKEN";
  std::string token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = ExpandPath(Variable({"HF_TOKEN_PATH"}, HubHome() + "/token"));
  if (token.empty() && FileExists(file)) {
    source = file;
    const absl::StatusOr<std::string> text = ReadTextFile(file);
    if (!text.ok()) return InvalidArgument(text.status().message());
    token = *text;
  }
  absl::StripAsciiWhitespace(&token);
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return InvalidArgument(source, " must hold one access token in plain ASCII and nothing else");
  }
  return token;
}

absl::StatusOr<std::chrono::duration<double>> ReadTimeout(const char* name) {
  const std::string text = Variable({name}, "10");
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds) || !(seconds > 0)) {
    return InvalidArgument(name, " is \"", text, "\", which is not a positive number of seconds");
  }
  return std::chrono::duration<double>(seconds);
}

}  // namespace

absl::StatusOr<Settings> ReadSettings() {
  Settings settings;
  ASSIGN_OR_RETURN(settings.endpoint, ReadEndpoint());
  ASSIGN_OR_RETURN(settings.token, ReadToken());
  ASSIGN_OR_RETURN(settings.metadata_timeout, ReadTimeout("HF_HUB_ETAG_TIMEOUT"));
  ASSIGN_OR_RETURN(settings.download_timeout, ReadTimeout("HF_HUB_DOWNLOAD_TIMEOUT"));
  settings.ca_file = Variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  settings.ca_folder = Variable({"SSL_CERT_DIR"});
  settings.show_progress = !IsOn("HF_HUB_DISABLE_PROGRESS_BARS");
  settings.make_links = !IsOn("HF_HUB_DISABLE_SYMLINKS");
  return settings;
}

absl::StatusOr<fs::path> CacheRoot() {
  const fs::path root =
      ExpandPath(Variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, fs::path(HubHome()) / "hub"));
  std::error_code error;
  fs::path absolute = fs::absolute(root, error);
  if (error || *root.begin() == "~") {
    return InvalidArgument("cannot place the model cache at ", root.string(),
                           ". Set HF_HOME to an absolute path.");
  }
  return absolute;
}

const char* OfflineVariable() {
  for (const char* name : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    if (!Variable({name}).empty()) return IsOn(name) ? name : nullptr;
  }
  return nullptr;
}

}  // namespace sluice::hub
