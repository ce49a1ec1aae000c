#include "engine/model/config_reader.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/base/status.h"

namespace sluice {
namespace {

bool IsNumberIn(const Json& value, double min, double max) {
  return value.is_number() && value.get<double>() >= min && value.get<double>() <= max;
}

// Some tools write whole numbers as 8192.0.
bool IsIntegerIn(const Json& value, int min, int max) {
  return IsNumberIn(value, min, max) && std::trunc(value.get<double>()) == value.get<double>();
}

}  // namespace

ConfigReader::ConfigReader(const Json& object, std::string where, absl::Status& status)
    : object_(object), where_(std::move(where)), status_(status) {
  if (!object.is_object()) status_.Update(InvalidArgument(where_, "expected a JSON object."));
}

int ConfigReader::Integer(const std::string& key, int min, int max,
                          std::optional<int> fallback) const {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value != nullptr && IsIntegerIn(*value, min, max)) return value->get<int>();
  Refuse(key, Message("must be a whole number from ", min, " to ", max));
  return min;
}

double ConfigReader::Number(const std::string& key, double min, double max,
                            std::optional<double> fallback) const {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value != nullptr && IsNumberIn(*value, min, max)) return value->get<double>();
  Refuse(key, Message("must be a number from ", min, " to ", max));
  return min;
}

bool ConfigReader::Bool(const std::string& key, bool fallback) const {
  const Json* value = Find(key);
  if (value != nullptr && value->is_boolean()) return value->get<bool>();
  if (value != nullptr) Refuse(key, "must be true or false");
  return fallback;
}

std::string ConfigReader::String(const std::string& key, const std::string& fallback) const {
  const Json* value = Find(key);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  if (value != nullptr) Refuse(key, "must be a string");
  return fallback;
}

std::vector<double> ConfigReader::Numbers(const std::string& key, double min, double max) const {
  const Json* list = Find(key);
  if (list == nullptr) return {};
  const auto in_range = [&](const Json& value) { return IsNumberIn(value, min, max); };
  if (list->is_array() && std::all_of(list->begin(), list->end(), in_range)) {
    return list->get<std::vector<double>>();
  }
  Refuse(key, Message("must be a list of numbers from ", min, " to ", max));
  return {};
}

std::vector<std::string> ConfigReader::Strings(const std::string& key, const char* things) const {
  const Json* list = Find(key);
  if (list == nullptr) return {};
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (list->is_array() && std::all_of(list->begin(), list->end(), is_string)) {
    return list->get<std::vector<std::string>>();
  }
  Refuse(key, Message("must be a list of ", things));
  return {};
}

std::vector<TokenId> ConfigReader::TokenIds(const std::string& key) const {
  std::vector<TokenId> ids;
  const Json* value = Find(key);
  if (value == nullptr) return ids;
  // Iterating over a lone number visits it once.
  for (const Json& id : *value) {
    if (!IsIntegerIn(id, -1, std::numeric_limits<TokenId>::max())) {
      Refuse(key, "must be a token id or a list of them");
    } else if (id != -1) {
      ids.push_back(id.get<TokenId>());
    }
  }
  return ids;
}

std::optional<ConfigReader> ConfigReader::Object(const std::string& key) const {
  const Json* value = Find(key);
  return value == nullptr ? std::nullopt : AsObject(key, *value);
}

std::vector<ConfigReader> ConfigReader::Objects() const {
  std::vector<ConfigReader> objects;
  for (const auto& [key, value] : object_.items()) {
    if (std::optional<ConfigReader> object = AsObject(key, value)) objects.push_back(*object);
  }
  return objects;
}

std::optional<ConfigReader> ConfigReader::AsObject(const std::string& key,
                                                   const Json& value) const {
  if (!value.is_object() && !value.is_null()) Refuse(key, "must be an object");
  if (!value.is_object() || value.empty()) return std::nullopt;
  return ConfigReader(value, where_ + key + ".", status_);
}

void ConfigReader::Refuse(const std::string& key, const std::string& reason) const {
  constexpr size_t kLongestValue = 80;
  if (!status_.ok()) return;  // Quoting a long list for each of its items would be quadratic.
  const Json* value = Find(key);
  const std::string text = value ? DumpJson(*value).substr(0, kLongestValue) : "missing";
  status_.Update(InvalidArgument(where_, key, " is ", text, ", but ", reason, "."));
}

}  // namespace sluice
