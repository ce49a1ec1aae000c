#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/limits.h"
#include "net/event_loop.h"

namespace sluice {

// Output that waits in the router for one client.
class Backlog {
 public:
  using Clock = std::chrono::steady_clock;

  struct Unsent {
    size_t bytes = 0;
    Clock::time_point since;  // When the client last took any, or when it began to wait.
  };

  virtual ~Backlog() = default;

  virtual Unsent unsent() const = 0;

  // Drops the output and the client, which cancels its request.
  virtual void Cut() = 0;

  // Such a client cannot be told why, so the log says it.
  void CutAtLimit(const std::string& limit);
};

// Bounds the memory of all backlogs together, at the expense of those who cause it. Belongs to the
// router's loop, except for Watch.
class SlowReaders {
 public:
  struct Limits {
    size_t total_bytes = kMaxUnsentBytesInAll;
    std::chrono::milliseconds patience = kHttpIdleTimeout;  // With a client that takes nothing.
  };

  SlowReaders(EventLoop& loop, Limits limits);

  // For as long as it lives. Thread-safe.
  void Watch(std::weak_ptr<Backlog> backlog);

  // Cuts those past their patience, and then the largest until the rest fit. Runs by itself.
  void Sweep(Backlog::Clock::time_point now);

  // For good, so that the loop can end.
  void Stop();

 private:
  void ScheduleSweep();

  EventLoop& loop_;
  const Limits limits_;
  Timer timer_;
  bool stopped_ = false;
  std::vector<std::weak_ptr<Backlog>> watched_;
};

}  // namespace sluice
