#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/base/json.h"
#include "engine/base/token.h"

namespace sluice {

// Reads typed values from a JSON object, so that a family's file can be a plain list of keys.
// After a fault a getter returns a harmless value, and the first fault is kept in `status`.
// Null counts as absent, and a key without a fallback is required.
class ConfigReader {
 public:
  // `object` and `status` must outlive the reader. `where` starts each message.
  ConfigReader(const Json& object, std::string where, absl::Status& status);

  // Null where the key is absent.
  const Json* Find(const std::string& key) const { return FindMember(object_, key); }
  bool Has(const std::string& key) const { return Find(key) != nullptr; }
  // For the few keys where null does not mean what absence does.
  bool IsNull(const std::string& key) const { return object_.contains(key) && !Has(key); }

  int Integer(const std::string& key, int min, int max, std::optional<int> fallback = {}) const;
  double Number(const std::string& key, double min, double max,
                std::optional<double> fallback = {}) const;
  bool Bool(const std::string& key, bool fallback) const;
  std::string String(const std::string& key, const std::string& fallback) const;
  // Empty where the key is absent.
  std::vector<double> Numbers(const std::string& key, double min, double max) const;
  std::vector<std::string> Strings(const std::string& key, const char* things = "strings") const;
  // One id or a list of them.
  std::vector<TokenId> TokenIds(const std::string& key) const;
  // Empty where the key is absent or the object has no members.
  std::optional<ConfigReader> Object(const std::string& key) const;
  // Object for every key, without the empty results.
  std::vector<ConfigReader> Objects() const;

  // Records "<key> is <its value>, but <reason>."
  void Refuse(const std::string& key, const std::string& reason) const;

 private:
  std::optional<ConfigReader> AsObject(const std::string& key, const Json& value) const;

  const Json& object_;
  const std::string where_;
  absl::Status& status_;
};

}  // namespace sluice
