#include "engine/base/json.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/base/text_file.h"

namespace sluice {
namespace {

// Drops the library's "[json.exception...]" tag and its echo of the input, which can be huge.
std::string_view Reason(std::string_view what) {
  constexpr size_t kLongestReason = 200;
  if (const size_t tag_end = what.find("] "); tag_end != what.npos) what.remove_prefix(tag_end + 2);
  return what.substr(0, std::min(what.find("; last read"), kLongestReason));
}

// Builds a document from the parser's events. The library's own builder searches an ordered object
// for each new key, which is quadratic in a large logit_bias, and it has no depth limit.
class Builder {
 public:
  // `nulls` are the values that the text's nulls stand for, in order. Further ones stay null.
  explicit Builder(Json::array_t nulls = {}) : nulls_(std::move(nulls)) {}

  absl::StatusOr<Json> Take() {
    RETURN_IF_ERROR(status_);
    return std::move(open_.front().values.front());
  }

  bool null() { return Add(next_null_ < nulls_.size() ? std::move(nulls_[next_null_++]) : Json()); }
  bool boolean(bool value) { return Add(value); }
  bool number_integer(int64_t value) { return Add(value); }
  bool number_unsigned(uint64_t value) { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) { return Add(value); }
  bool string(std::string& value) { return Add(std::move(value)); }
  bool binary(Json::binary_t& value) { return Add(std::move(value)); }
  bool start_array(size_t /*size*/) { return Open(); }
  bool start_object(size_t /*size*/) { return Open(); }
  bool end_array() { return Add(Close().values); }

  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_object() {
    Container container = Close();
    Json::object_t object;
    object.reserve(container.keys.size());
    Json::object_t::Container& members = object;
    // As in Python, a repeated key keeps its first place and takes its last value.
    absl::flat_hash_map<std::string_view, size_t> places;
    for (size_t i = 0; i < container.keys.size(); ++i) {
      const auto [place, is_new] = places.emplace(container.keys[i], members.size());
      if (is_new) members.emplace_back(container.keys[i], nullptr);
      members[place->second].second = std::move(container.values[i]);
    }
    return Add(std::move(object));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) {
    status_ = InvalidArgument("not valid JSON: ", Reason(error.what()));
    return false;
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool Add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool Open() {
    if (open_.size() > kMaxJsonDepth) {
      status_ = InvalidArgument("JSON is nested more than ", kMaxJsonDepth, " levels deep");
    }
    open_.emplace_back();
    return status_.ok();
  }

  Container Close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::vector<Container> open_{1};  // The first receives the document.
  absl::Status status_;
  Json::array_t nulls_;
  size_t next_null_ = 0;
};

bool LooksLikeUtf16(std::string_view text) {
  return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
         text.substr(0, 2).find('\0') != text.npos;
}

// Python writes numbers that JSON lacks. The parser sees null in their place.
absl::StatusOr<Json> ParsePythonJson(std::string_view text) {
  using Number = std::numeric_limits<double>;
  const std::array<std::pair<std::string_view, Json>, 4> words = {
      {{"null", nullptr},
       {"NaN", Number::quiet_NaN()},
       {"Infinity", Number::infinity()},
       {"-Infinity", -Number::infinity()}}};
  std::string strict;
  Json::array_t nulls;
  for (bool in_string = false; !text.empty();) {
    const auto starts_here = [&](const auto& word) { return text.starts_with(word.first); };
    const auto* word = in_string ? words.end() : std::ranges::find_if(words, starts_here);
    if (word != words.end()) {
      strict.append("null").append(std::max<size_t>(word->first.size(), 4) - 4, ' ');
      nulls.push_back(word->second);
      text.remove_prefix(word->first.size());
      continue;
    }
    if (text[0] == '"') in_string = !in_string;
    const std::string_view kept = text.substr(0, in_string && text[0] == '\\' ? 2 : 1);
    strict += kept;
    text.remove_prefix(kept.size());
  }
  Builder builder(std::move(nulls));
  Json::sax_parse(strict, &builder);
  return builder.Take();
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  if (LooksLikeUtf16(text)) {
    return InvalidArgument("not valid JSON: it looks like UTF-16, and JSON must be UTF-8");
  }
  Builder builder;
  Json::sax_parse(text, &builder);
  return builder.Take();
}

absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  absl::StatusOr<Json> json = ParseJson(text);
  if (!json.ok()) json = ParsePythonJson(text);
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
