#include "engine/base/json.h"

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"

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
  absl::StatusOr<Json> Take() {
    RETURN_IF_ERROR(status_);
    return std::move(open_.front().values.front());
  }

  bool null() { return Add(nullptr); }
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
};

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  Builder builder;
  Json::sax_parse(text, &builder);
  return builder.Take();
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
