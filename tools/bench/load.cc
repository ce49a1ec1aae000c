#include "tools/bench/load.h"

#include <algorithm>

namespace sluice::bench {

std::vector<Record> RunLoad(Target& target, const Schedule& schedule) {
  constexpr Seconds kLongestSleep(1);
  std::vector<Record> records(schedule.count);
  const Clock::time_point origin = Clock::now();
  const auto due_time = [&](int i) {
    if (schedule.arrivals.empty()) return Clock::now();
    return origin + std::chrono::round<Clock::duration>(Seconds(schedule.arrivals[i]));
  };
  for (int started = 0, ended = 0; ended < schedule.count;) {
    Seconds patience = kLongestSleep;
    for (; started < schedule.count && started - ended < schedule.max_concurrency; ++started) {
      const Clock::time_point due = due_time(started);
      if (const Seconds wait = due - Clock::now(); wait > Seconds::zero()) {
        patience = std::min(patience, wait);
        break;
      }
      records[started].start = due;
      target.Start(schedule.first_index + started, records[started]);
    }
    ended += target.Poll(patience);
  }
  return records;
}

}  // namespace sluice::bench
