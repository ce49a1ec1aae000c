#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/json.h"
#include "engine/base/status.h"

namespace sluice {

// "`name` must be `expected`, but is ...".
absl::Status WrongType(std::string_view name, std::string_view expected, const Json& value);

// Each reads one JSON value, or says what `name` must be. 3.0 counts as an integer.
absl::Status ReadValue(const Json& value, std::string_view name, bool& target);
absl::Status ReadValue(const Json& value, std::string_view name, int& target);
absl::Status ReadValue(const Json& value, std::string_view name, uint64_t& target);  // Or negative.
absl::Status ReadValue(const Json& value, std::string_view name, float& target);
absl::Status ReadValue(const Json& value, std::string_view name, std::string& target);

template <typename T>
absl::Status ReadValue(const Json& value, std::string_view name, std::vector<T>& target) {
  if (!value.is_array()) return WrongType(name, "a list", value);
  target.resize(value.size());
  for (size_t i = 0; i < value.size(); ++i) {
    // The item's name is put together only when it is needed.
    if (ReadValue(value[i], name, target[i]).ok()) continue;
    return ReadValue(value[i], Message(name, "[", i, "]"), target[i]);
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status ReadValue(const Json& value, std::string_view name, std::optional<T>& target) {
  return ReadValue(value, name, target.emplace());
}

// The fields of a request body. Null is the same as absent. It keeps the first error, so that a
// list of fields reads as a list.
class Fields {
 public:
  static absl::StatusOr<Fields> Parse(std::string_view body);

  // Leaves `target` alone if the field is absent.
  template <typename T>
  void Read(std::string_view name, T& target) {
    if (const Json* value = Find(name)) Check(ReadValue(*value, name, target));
  }

  // For a string or a list of them.
  void ReadOneOrMore(std::string_view name, std::vector<std::string>& target);

  const Json* Find(std::string_view name) const { return FindMember(object_, name); }

  // Moves the field's value out; null if it is absent.
  Json Take(std::string_view name);

  void Check(const absl::Status& status) { status_.Update(status); }
  const absl::Status& status() const { return status_; }

 private:
  Fields() = default;

  Json object_;
  absl::Status status_;
};

}  // namespace sluice
