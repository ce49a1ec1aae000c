#pragma once

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/base/usage_error.h"

namespace sluice {

// What the names of a worker's series start with, unless --metrics-prefix says otherwise.
inline constexpr char kDefaultMetricsPrefix[] = "sluice_";

inline absl::Status CheckMetricsPrefix(std::string_view prefix) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == ':'; };
  if (prefix.empty() || absl::ascii_isdigit(prefix.front()) || !std::ranges::all_of(prefix, fits)) {
    return UsageError("--metrics-prefix: \"", prefix,
                      "\" cannot start a metric's name. Use letters, digits, _ and :, with no "
                      "digit first, as in vllm:");
  }
  if (prefix == "sluice_router_") {
    return UsageError("--metrics-prefix: ", prefix, " is taken by the router's own series.");
  }
  return absl::OkStatus();
}

}  // namespace sluice
