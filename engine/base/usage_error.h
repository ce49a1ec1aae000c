// Errors that no second try with the same flags can mend. A program exits with 2 for them, on
// which a service manager does not restart it. WithContext drops the mark.
#pragma once

#include "absl/strings/cord.h"
#include "engine/base/status.h"

namespace sluice {

inline constexpr int kUsageExitCode = 2;
inline constexpr char kUsageErrorMark[] = "sluice/usage";

// OK stays OK.
inline absl::Status AsUsageError(absl::Status status) {
  status.SetPayload(kUsageErrorMark, absl::Cord());
  return status;
}

template <typename... Parts>
absl::Status UsageError(const Parts&... parts) {
  return AsUsageError(InvalidArgument(parts...));
}

inline bool IsUsageError(const absl::Status& status) {
  return status.GetPayload(kUsageErrorMark).has_value();
}

}  // namespace sluice
