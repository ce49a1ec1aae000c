#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace sluice {

// Bounds the work of translating one grammar. Once it is used up, whatever takes it returns at once
// with a result that means nothing, so callers look at exhausted() before they use one.
class Effort {
 public:
  explicit Effort(int64_t steps) : left_(steps), limit_(steps) {}

  // A step is about ten nanoseconds or ten bytes. False once there is nothing left.
  bool Spend(int64_t steps) {
    left_ -= steps;
    return !exhausted();
  }

  // Because some other limit is passed. `unit` is a literal.
  void Exhaust(int64_t limit, std::string_view unit) {
    if (exhausted()) return;
    left_ = -1;
    limit_ = limit;
    unit_ = unit;
  }

  bool exhausted() const { return left_ < 0; }

  // The first limit that was passed, as in "over 16384 rules".
  std::string Excess() const { return "over " + std::to_string(limit_) + " " + std::string(unit_); }

 private:
  int64_t left_;
  int64_t limit_;
  std::string_view unit_ = "steps to translate";
};

// `excess` is as Effort::Excess gives it.
inline absl::Status TooLargeToEnforce(const std::string& excess) {
  return absl::InvalidArgumentError("it is too large to enforce, as it needs " + excess +
                                    ". Use fewer alternatives or lower repetition counts.");
}

}  // namespace sluice
