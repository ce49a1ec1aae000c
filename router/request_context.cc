#include "router/request_context.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "engine/base/limits.h"
#include "engine/base/random_bits.h"
#include "engine/base/status.h"
#include "router/excerpt.h"

namespace sluice {
namespace {

bool IsRequestId(std::string_view id) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_.:/+=@").find(c) != std::string_view::npos;
  };
  return !id.empty() && id.size() <= kMaxRequestIdBytes && std::ranges::all_of(id, allowed);
}

std::string RandomRequestId() {
  return absl::StrCat(absl::Hex(RandomBits(), absl::kZeroPad16),
                      absl::Hex(RandomBits(), absl::kZeroPad16));
}

// Version, trace id, parent id and flags. A later version may add fields, which are left off.
std::string_view ValidTraceparent(std::string_view header) {
  constexpr std::string_view kShape = "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  const auto fits = [](char c, char shape) {
    return shape == '-' ? c == '-' : absl::ascii_isdigit(c) || (c >= 'a' && c <= 'f');
  };
  const auto zero = [](std::string_view id) { return id.find_first_not_of('0') == id.npos; };
  const std::string_view known = header.substr(0, kShape.size());
  if (!std::ranges::equal(known, kShape, fits)) return {};
  if (known.starts_with("ff") || zero(known.substr(3, 32)) || zero(known.substr(36, 16))) return {};
  const std::string_view more = header.substr(known.size());
  return more.empty() || (more.front() == '-' && !known.starts_with("00")) ? known : "";
}

}  // namespace

RequestContext MakeRequestContext(std::string_view id, std::string_view traceparent) {
  return {.id = IsRequestId(id) ? std::string(id) : RandomRequestId(),
          .traceparent = std::string(ValidTraceparent(traceparent))};
}

absl::StatusOr<std::optional<std::chrono::steady_clock::time_point>> DeadlineAfter(
    std::string_view timeout) {
  if (timeout.empty()) return std::nullopt;
  double seconds = 0;
  const bool number = absl::SimpleAtod({timeout.data(), timeout.size()}, &seconds);
  if (number && seconds > 0 && seconds <= kLongestTimeout.count()) {
    return std::chrono::steady_clock::now() +
           std::chrono::ceil<std::chrono::microseconds>(std::chrono::duration<double>(seconds));
  }
  return InvalidArgument("X-Request-Timeout must be a number of seconds above 0 and at most ",
                         kLongestTimeout.count(), ", but is \"", Excerpt(timeout), "\".");
}

}  // namespace sluice
