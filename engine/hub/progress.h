#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace sluice::hub {

// Reports one file's download on standard error: a bar on a terminal, otherwise a log line every
// ten seconds.
class Progress {
 public:
  Progress(std::string name, uint64_t done, uint64_t total, bool visible);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Update(uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string name_;
  uint64_t total_;
  bool visible_;
  bool on_terminal_;
  uint64_t shown_bytes_;
  Clock::time_point shown_time_ = Clock::now();
};

}  // namespace sluice::hub
