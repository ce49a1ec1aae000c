#include "engine/base/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "engine/base/json.h"
#include "engine/base/one_line.h"
#include "engine/base/usage_error.h"

namespace sluice {
namespace {

struct Log {
  spdlog::logger logger{"sluice", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
  bool json = false;
};

Log& TheLog() {
  static auto* const log = new Log;  // Never destroyed: threads may log while the process exits.
  return *log;
}

// A JSON string in ASCII.
std::string Quoted(std::string_view text) {
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

std::string Spell(int64_t value, bool /*json*/) { return absl::StrCat(value); }

std::string Spell(double value, bool /*json*/) {
  return std::isfinite(value) ? absl::StrCat(value) : "null";
}

std::string Spell(const std::string& value, bool json) {
  const auto plain = [](char c) { return absl::ascii_isgraph(c) && c != '"' && c != '='; };
  return value.empty() || (!json && std::ranges::all_of(value, plain)) ? value : Quoted(value);
}

// What follows the time, the level and the program.
std::string Body(std::string_view text, const LogFields& fields, bool json) {
  std::string body = json ? Quoted(text) : OnOneLine(text);
  for (const LogField& field : fields) {
    const std::string value =
        std::visit([&](const auto& v) { return Spell(v, json); }, field.value);
    if (value.empty()) continue;
    body.append(json ? ",\"" : " ").append(field.name).append(json ? "\":" : "=").append(value);
  }
  return body;
}

}  // namespace

void InitLogging(const std::string& program, const std::string& level, const std::string& format) {
  Log& log = TheLog();
  log.json = format == "json";
  if (log.json) {
    log.logger.set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","program":)" +
                               Quoted(program) + R"(,"message":%v})",
                           spdlog::pattern_time_type::utc);
  } else {
    log.logger.set_pattern("%Y-%m-%d %H:%M:%S.%e %^%-7l%$ " + program + ": %v");
  }
  log.logger.set_level(spdlog::level::from_str(level));
}

void LogLine(LogLevel level, std::string_view text, const LogFields& fields) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  const spdlog::level::level_enum severity = kLevels[static_cast<size_t>(level)];
  Log& log = TheLog();
  if (!log.logger.should_log(severity)) return;
  log.logger.log(severity, spdlog::string_view_t(Body(text, fields, log.json)));
}

int ExitCode(const absl::Status& status) {
  if (status.ok()) return 0;
  LogError(status.message());
  return IsUsageError(status) ? kUsageExitCode : 1;
}

}  // namespace sluice
