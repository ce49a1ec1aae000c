// Making and passing on absl::Status. A message names the file or field, the value and the remedy.
#pragma once

#include <sstream>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace sluice {

// Streams its arguments into one string. For messages; too slow for a hot path.
template <typename... Parts>
std::string Message(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
absl::Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(Message(parts...));
}

// The same code, with "context: " before the message.
inline absl::Status WithContext(const absl::Status& status, const std::string& context) {
  if (status.ok()) return status;
  return {status.code(), Message(context, ": ", status.message())};
}

}  // namespace sluice

#define RETURN_IF_ERROR(expression)                                                           \
  do {                                                                                        \
    if (absl::Status sluice_status = (expression); !sluice_status.ok()) return sluice_status; \
  } while (false)

#define ASSIGN_OR_RETURN(target, ...) \
  SLUICE_ASSIGN_OR_RETURN(SLUICE_CONCAT(result_, __LINE__), target, __VA_ARGS__)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SLUICE_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                       \
  if (!result.ok()) return result.status();          \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define SLUICE_CONCAT(a, b) SLUICE_CONCAT_EXPANDED(a, b)
#define SLUICE_CONCAT_EXPANDED(a, b) a##b
