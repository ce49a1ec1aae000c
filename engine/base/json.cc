#include "engine/base/json.h"

#include "engine/base/files.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

bool NestsTooDeeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

// Drops the library's "[json.exception...]" tag and its echo of the input, which can be huge.
std::string_view Reason(std::string_view what) {
  constexpr size_t kLongestReason = 200;
  if (const size_t tag_end = what.find("] "); tag_end != what.npos) what.remove_prefix(tag_end + 2);
  return what.substr(0, std::min(what.find("; last read"), kLongestReason));
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  if (NestsTooDeeply(text)) {
    return InvalidArgument("JSON is nested more than ", kMaxJsonDepth, " levels deep");
  }
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    return InvalidArgument("not valid JSON: ", Reason(error.what()));
  }
}

absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  absl::StatusOr<Json> json = ParseJson(text);
  if (!json.ok()) return WithContext(json.status(), path);
  return json;
}

std::string DumpJson(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

const Json* FindMember(const Json& object, std::string_view key) {
  const auto member = object.find(key);
  return member == object.end() || member->is_null() ? nullptr : &*member;
}

}  // namespace sluice
