#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace sluice::bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 0;
  int64_t cached_tokens = 0;
};

// What was seen of one request.
struct Record {
  Clock::time_point start;                // When it was due, which may be before it was sent.
  std::vector<Clock::time_point> chunks;  // When each piece of output came.
  Clock::time_point end;
  std::optional<Usage> usage;
  std::string error;  // Empty if it succeeded.
};

}  // namespace sluice::bench
