// For JSON whose shape nobody has checked. Each takes a value of any type as `object`.
#pragma once

#include <string>
#include <string_view>

#include "engine/base/json.h"

namespace sluice {

inline const Json& MemberOrNull(const Json& object, std::string_view key) {
  static const Json kNull;
  const Json* member = FindMember(object, key);
  return member == nullptr ? kNull : *member;
}

// Empty unless the member is a string.
inline std::string_view TextOf(const Json& object, std::string_view key) {
  const Json& value = MemberOrNull(object, key);
  return value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : "";
}

}  // namespace sluice
