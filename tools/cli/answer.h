#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "engine/base/json.h"
#include "tools/client/token_counts.h"

namespace sluice::cli {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// What came of one request.
struct Answer {
  // Joins a chunk of the stream to what came before it. One that is absurdly wide sets `status`.
  void Add(const Json& chunk, Clock::time_point now);

  // Whether the server has marked every choice as whole.
  bool finished() const;

  // The choice of index 0, or null.
  const Json& first_choice() const;

  // For a line of results: text, finish_reason, usage and whatever else came. Several choices are
  // in a list, `choices`.
  Json ToJson() const;

  absl::Status status;              // Cancelled after an interrupt.
  std::map<int64_t, Json> choices;  // By index. Each has the form of a chunk's part.
  std::optional<TokenCounts> usage;
  Clock::time_point start;
  std::optional<Clock::time_point> first_output;
  Clock::time_point end;
};

}  // namespace sluice::cli
