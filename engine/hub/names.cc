#include "engine/hub/names.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace sluice::hub {
namespace {

std::vector<std::string> SplitAtSlashes(std::string_view text) {
  return absl::StrSplit(std::string(text), '/');
}

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

bool IsRepoNamePart(const std::string& part) {
  constexpr size_t kMaxLength = 96;
  const auto allowed = [](char c) { return IsWordCharacter(c) || c == '-' || c == '.'; };
  return !part.empty() && part.size() <= kMaxLength && std::ranges::all_of(part, allowed) &&
         IsWordCharacter(part.front()) && IsWordCharacter(part.back()) &&
         !absl::StrContains(part, "--") && !absl::StrContains(part, "..");
}

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

}  // namespace

bool IsRepoName(std::string_view text) {
  const std::vector<std::string> parts = SplitAtSlashes(text);
  return parts.size() <= 2 && std::ranges::all_of(parts, IsRepoNamePart);
}

bool IsContainedPath(std::string_view text) {
  const auto is_name = [](const std::string& part) {
    return !part.empty() && part != "." && part != "..";
  };
  return std::ranges::none_of(text, absl::ascii_iscntrl) &&
         std::ranges::all_of(SplitAtSlashes(text), is_name);
}

bool IsEtag(std::string_view text) {
  constexpr size_t kMaxLength = 128;
  return !text.empty() && text.size() <= kMaxLength &&
         std::ranges::all_of(text, [](char c) { return IsWordCharacter(c) || c == '-'; });
}

bool IsSha1(std::string_view text) { return IsHex(text, 40); }
bool IsHash(std::string_view text) { return IsSha1(text) || IsHex(text, 64); }

}  // namespace sluice::hub
