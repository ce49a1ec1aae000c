#include "router/openai/fields.h"

#include <cmath>
#include <limits>

#include "engine/base/limits.h"
#include "router/excerpt.h"
#include "router/generation/request_limits.h"

namespace sluice {
namespace {

bool IsWhole(const Json& value) {
  return value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
}

std::string Describe(const Json& value) {
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  if (value.is_string())
    return "the string \"" + Excerpt(value.get_ref<const std::string&>()) + '"';
  return DumpJson(value);
}

}  // namespace

absl::Status WrongType(std::string_view name, std::string_view expected, const Json& value) {
  return InvalidArgument(name, " must be ", expected, ", but is ", Describe(value), ".");
}

absl::Status ReadValue(const Json& value, std::string_view name, bool& target) {
  if (!value.is_boolean()) return WrongType(name, "true or false", value);
  target = value.get<bool>();
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, std::string_view name, int& target) {
  if (!IsWhole(value)) return WrongType(name, "an integer", value);
  if (std::abs(value.get<double>()) > std::numeric_limits<int>::max()) {
    return WrongType(name, "an integer of at most 32 bits", value);
  }
  target = value.get<int>();
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, std::string_view name, uint64_t& target) {
  if (value.is_number_unsigned()) {
    target = value.get<uint64_t>();
  } else if (value.is_number_integer() ||
             (IsWhole(value) && std::abs(value.get<double>()) < 0x1p53)) {
    target = static_cast<uint64_t>(value.get<int64_t>());
  } else {
    return WrongType(name, "an integer of at most 64 bits", value);
  }
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, std::string_view name, float& target) {
  if (!value.is_number()) return WrongType(name, "a number", value);
  if (std::abs(value.get<double>()) > std::numeric_limits<float>::max()) {
    return WrongType(name, "a number that fits a 32-bit float", value);
  }
  target = value.get<float>();
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, std::string_view name, std::string& target) {
  if (!value.is_string()) return WrongType(name, "a string", value);
  target = value.get<std::string>();
  return absl::OkStatus();
}

absl::StatusOr<Fields> Fields::Parse(std::string_view body) {
  if (body.empty()) return InvalidArgument("The request has no body. Send a JSON object.");
  if (body.starts_with("\x1F\x8B")) {
    return InvalidArgument("The request body is compressed with gzip. Send the JSON as it is.");
  }
  if (body.size() > kMaxJsonValues) {
    RETURN_IF_ERROR(
        CheckCount("The request body", CountJsonValues(body), "JSON values", kMaxJsonValues));
  }
  absl::StatusOr<Json> json = ParseJson(body);
  if (!json.ok()) return WithContext(json.status(), "The request body cannot be read");
  if (!json->is_object()) return WrongType("The request body", "a JSON object", *json);
  Fields fields;
  fields.object_ = *std::move(json);
  return fields;
}

void Fields::ReadOneOrMore(std::string_view name, std::vector<std::string>& target) {
  const Json* value = Find(name);
  if (value == nullptr) return;
  if (value->is_string()) return Check(ReadValue(*value, name, target.emplace_back()));
  Check(value->is_array() ? ReadValue(*value, name, target)
                          : WrongType(name, "a string or a list of strings", *value));
}

// operator[] would add an absent member, and a growing object copies all that it holds.
Json Fields::Take(std::string_view name) {
  const auto member = object_.find(name);
  return member == object_.end() ? Json() : std::move(*member);
}

}  // namespace sluice
