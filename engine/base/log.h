// Logging to standard error, one line a call, as text or as JSON. Whatever could end a line or a
// field is escaped, so text from a peer cannot forge either. Prompts, output and keys must never be
// logged, nor the message of an error that may quote them. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/base/status.h"

namespace sluice {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// A value for programs to read: `name=value` in text, a member in JSON. One that holds an empty
// string is left out.
struct LogField {
  std::string_view name;  // In snake_case, and not time, level, program or message.
  std::variant<std::string, int64_t, double> value;
};

using LogFields = std::vector<LogField>;

// Names the program in each line and hides what is below `level`: debug, info, warning or error.
// `format` is text or json. Call it before any thread starts.
void InitLogging(const std::string& program, const std::string& level,
                 const std::string& format = "text");

// LogLine(LogLevel::kInfo, "request finished", {{"request_id", id}, {"tokens", 7}});
void LogLine(LogLevel level, std::string_view text, const LogFields& fields = {});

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

// What main returns: 0, or after logging the error 1, or 2 for a usage error.
int ExitCode(const absl::Status& status);

}  // namespace sluice
