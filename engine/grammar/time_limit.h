#pragma once

#include <chrono>
#include <cstdint>

namespace sluice {

// While it lives, XGrammar's parser fails soon after this thread has spent more processor time than
// it allows. The Matcher or the CompiledGrammar that was at work must not be used again. A thread
// has one at a time.
class TimeLimit {
 public:
  explicit TimeLimit(std::chrono::nanoseconds time);
  TimeLimit(const TimeLimit&) = delete;
  TimeLimit& operator=(const TimeLimit&) = delete;
  ~TimeLimit();

  // The thread's processor time since it was made.
  std::chrono::nanoseconds spent() const;

  // For each byte that the parser reads. Throws once the time is up.
  void Watch();

 private:
  const std::chrono::nanoseconds time_;
  const std::chrono::nanoseconds start_;
  int64_t tick_;  // Of the last look at the thread's clock.
};

}  // namespace sluice
