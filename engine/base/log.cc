#include "engine/base/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <memory>

#include "absl/strings/str_format.h"

namespace sluice {
namespace {

spdlog::logger& Logger() {
  // Never destroyed: other threads may log while the process exits.
  static auto* const logger =
      new spdlog::logger("sluice", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  return *logger;
}

}  // namespace

void InitLogging(const std::string& program, const std::string& level) {
  Logger().set_pattern("%Y-%m-%d %H:%M:%S.%e %^%-7l%$ " + program + ": %v");
  Logger().set_level(spdlog::level::from_str(level));
}

void LogLine(LogLevel level, std::string_view text) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  std::string line;
  for (const unsigned char c : text) {
    if (c < ' ' || c == 0x7f) {
      absl::StrAppendFormat(&line, "\\x%02x", c);
    } else {
      line.push_back(static_cast<char>(c));
    }
  }
  Logger().log(kLevels[static_cast<size_t>(level)], spdlog::string_view_t(line));
}

int ExitCode(const absl::Status& status) {
  if (status.ok()) return 0;
  LogError(status.message());
  return 1;
}

}  // namespace sluice
