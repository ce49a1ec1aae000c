// Logging to standard error, one line a call. Control characters are escaped, so text from a
// request cannot forge a line. Thread-safe.
#pragma once

#include <string>
#include <string_view>

#include "engine/base/status.h"

namespace sluice {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Names the program in each line and hides what is below `level`: debug, info, warning or error.
void InitLogging(const std::string& program, const std::string& level);

void LogLine(LogLevel level, std::string_view text);

template <typename... Parts>
void LogDebug(const Parts&... parts) {
  LogLine(LogLevel::kDebug, Message(parts...));
}
template <typename... Parts>
void LogInfo(const Parts&... parts) {
  LogLine(LogLevel::kInfo, Message(parts...));
}
template <typename... Parts>
void LogWarning(const Parts&... parts) {
  LogLine(LogLevel::kWarning, Message(parts...));
}
template <typename... Parts>
void LogError(const Parts&... parts) {
  LogLine(LogLevel::kError, Message(parts...));
}

// What main returns: 0, or 1 after logging the error.
int ExitCode(const absl::Status& status);

}  // namespace sluice
