#include "router/api_keys.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/status.h"
#include "engine/base/text_file.h"

namespace sluice {
namespace {

Sha256Digest DigestOf(absl::string_view key) { return Sha256({key.data(), key.size()}); }

// A line that is not just a key would become a key that nobody knows, or that anybody can guess.
const char* FaultOfLine(absl::string_view line) {
  if (!std::ranges::all_of(line, [](char c) { return absl::ascii_isprint(c) || c == '\t'; })) {
    return "is not printable ASCII. Save the file as UTF-8, with one key a line.";
  }
  if (line.find_first_of(" \t,;\"'") != line.npos) {
    return "holds a space, comma, semicolon or quote. Put each key alone on its line, and start "
           "a comment's line with #.";
  }
  return nullptr;
}

}  // namespace

Flags ApiKeyFlags(ApiKeyOptions& options, const std::string& who) {
  return {{.name = options.flag,
           .target = &options.keys,
           .help = "Key that " + who + " must send as \"Authorization: Bearer KEY\"; repeatable",
           .environment = options.environment,
           .refuse_empty = true,
           .one_value_each = true},
          {.name = options.flag + "-file",
           .target = &options.file,
           .help = "File of such keys, one a line",
           .refuse_empty = true}};
}

absl::StatusOr<ApiKeys> ApiKeys::Load(const ApiKeyOptions& options) {
  ApiKeys keys;
  for (const std::string& given : options.keys) {
    // A variable that was filled from a file often ends in a newline, which no header can hold.
    const absl::string_view key = absl::StripAsciiWhitespace(given);
    if (key.empty()) return InvalidArgument(options.flag, ": the value is blank");
    if (std::ranges::any_of(key, absl::ascii_iscntrl)) {
      return InvalidArgument(options.flag, " or ", options.environment,
                             " holds several lines or a ",
                             "control character. Give a list of keys as ", options.flag, "-file.");
    }
    keys.Add(key);
  }
  if (!options.file.empty()) {
    RETURN_IF_ERROR(WithContext(keys.AddFile(options.file), options.flag + "-file"));
  }
  if (keys.empty() && options.read_peer_variables) {
    RETURN_IF_ERROR(keys.AddPeerVariable("VLLM_API_KEY", /*comma_separated=*/false));
    RETURN_IF_ERROR(keys.AddPeerVariable("LLAMA_API_KEY", /*comma_separated=*/true));
  }
  return keys;
}

absl::Status ApiKeys::Authorize(std::string_view authorization) const {
  if (empty()) return absl::OkStatus();
  constexpr absl::string_view kScheme = "Bearer ";
  const absl::string_view header(authorization.data(), authorization.size());
  if (absl::StartsWithIgnoreCase(header, kScheme)) {
    const Sha256Digest sent = DigestOf(absl::StripAsciiWhitespace(header.substr(kScheme.size())));
    const auto matches = [&](const Sha256Digest& known) {
      return CRYPTO_memcmp(known.data(), sent.data(), sent.size()) == 0;
    };
    if (std::ranges::count_if(digests_, matches) > 0) return absl::OkStatus();
  }
  return absl::UnauthenticatedError(
      "The API key is missing or wrong. Send it as \"Authorization: Bearer KEY\".");
}

absl::Status ApiKeys::AddPeerVariable(const char* name, bool comma_separated) {
  const char* value = std::getenv(name);
  if (value == nullptr) return absl::OkStatus();
  std::vector<absl::string_view> given = {value};
  if (comma_separated) given = absl::StrSplit(value, ',');
  for (absl::string_view key : given) {
    key = absl::StripAsciiWhitespace(key);
    if (key.empty() || std::ranges::any_of(key, absl::ascii_iscntrl)) {
      return InvalidArgument(name, " holds an empty key, several lines or a control character. ",
                             "Correct it or unset it.");
    }
    Add(key);
  }
  LogInfo("Clients must send an API key from ", name);
  return absl::OkStatus();
}

absl::Status ApiKeys::AddFile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(ExpandHome(path)));
  // Joined files bring their byte order marks along.
  const std::string lines = WithUnixLineEnds(absl::StrReplaceAll(text, {{"\uFEFF", ""}}));
  const size_t before = digests_.size();
  int number = 0;
  for (absl::string_view line : absl::StrSplit(lines, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.front() == '#') continue;
    if (const char* fault = FaultOfLine(line)) {
      return InvalidArgument("line ", number, " of ", path, " ", fault);
    }
    Add(line);
  }
  return digests_.size() > before ? absl::OkStatus() : InvalidArgument(path, " holds no key");
}

void ApiKeys::Add(absl::string_view key) { digests_.push_back(DigestOf(key)); }

}  // namespace sluice
