#include "net/slow_readers.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "engine/base/files.h"
#include "engine/base/log.h"

namespace sluice {
namespace {

constexpr std::chrono::milliseconds kSweepInterval{250};

struct Waiting {
  std::shared_ptr<Backlog> backlog;
  size_t bytes;
};

}  // namespace

void Backlog::CutAtLimit(const std::string& limit) {
  LogLine(LogLevel::kWarning, "cut a client that does not read its reply",
          {{"unsent_bytes", static_cast<int64_t>(unsent().bytes)}, {"limit", limit}});
  Cut();
}

SlowReaders::SlowReaders(EventLoop& loop, Limits limits)
    : loop_(loop), limits_(limits), timer_(loop) {}

void SlowReaders::Watch(std::weak_ptr<Backlog> backlog) {
  loop_.Post([this, backlog = std::move(backlog)] {
    watched_.push_back(backlog);
    if (watched_.size() == 1) ScheduleSweep();
  });
}

void SlowReaders::Sweep(Backlog::Clock::time_point now) {
  std::erase_if(watched_, [](const auto& backlog) { return backlog.expired(); });
  std::vector<Waiting> behind;
  size_t total = 0;
  for (const std::weak_ptr<Backlog>& weak : watched_) {
    const std::shared_ptr<Backlog> backlog = weak.lock();
    const Backlog::Unsent unsent = backlog ? backlog->unsent() : Backlog::Unsent();
    if (unsent.bytes == 0) continue;
    if (now - unsent.since > limits_.patience) {
      backlog->CutAtLimit(Message(std::chrono::duration<double>(limits_.patience).count(), " s"));
    } else {
      behind.push_back({backlog, unsent.bytes});
      total += unsent.bytes;
    }
  }
  std::ranges::sort(behind, std::greater(), &Waiting::bytes);
  for (auto largest = behind.begin(); total > limits_.total_bytes; ++largest) {
    total -= largest->bytes;
    largest->backlog->CutAtLimit(FormatBytes(limits_.total_bytes) + " for all clients");
  }
  if (!watched_.empty()) ScheduleSweep();
}

void SlowReaders::Stop() {
  stopped_ = true;
  timer_.Cancel();
}

void SlowReaders::ScheduleSweep() {
  if (!stopped_) timer_.Start(kSweepInterval, [this] { Sweep(Backlog::Clock::now()); });
}

}  // namespace sluice
