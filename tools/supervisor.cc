#include "tools/supervisor.h"

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "engine/base/log.h"
#include "engine/base/usage_error.h"
#include "tools/reserved_port.h"
#include "tools/worker_process.h"

namespace sluice {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::chrono::milliseconds kTick(100);
constexpr Seconds kFirstPause(0.5);
constexpr Seconds kLongestPause(30);
constexpr Seconds kSteadyAfter(60);  // Of serving, after which the pauses start over.

}  // namespace

// One replica, through all of its processes.
class Supervisor::Ward {
 public:
  Ward(const SupervisorOptions& options, int index, std::unique_ptr<ReservedPort> port,
       std::vector<std::string> arguments)
      : options_(options),
        name_(Message("Worker ", index)),
        port_(std::move(port)),
        arguments_(std::move(arguments)) {
    arguments_.insert(arguments_.end(),
                      {"--supervised", "--port=0", Message("--grpc-port=", port_->number())});
  }

  absl::Status Start() {
    silence_ = {};
    killed_ = false;
    restart_at_.reset();
    ASSIGN_OR_RETURN(process_, WorkerProcess::Start(arguments_));
    return absl::OkStatus();
  }

  // Call when output() is readable.
  void Read() {
    silence_ = {};
    process_->Read();
    if (!process_->ready() || ready_since_) return;
    ready_since_ = Clock::now();
    if (std::exchange(restarts_, 0) > 0) LogInfo(name_, " is back.");
  }

  void NoteSilence(Seconds time) { silence_ += time; }

  void Tend() {
    if (ended()) {
      LogEnding();
      process_.reset();
      PlanRestart();
    } else if (running() && !killed_ && silence_.count() > options_.unresponsive_timeout) {
      LogError(name_, " has shown no sign of life for ", options_.unresponsive_timeout,
               " s (--unresponsive-timeout). Killing it.");
      Kill();
    } else if (restart_at_ && Clock::now() >= *restart_at_) {
      Restart();
    }
  }

  void LogEnding() const {
    LogError(name_, " ", killed_ ? "was killed" : *process_->ending(), ".");
  }

  void Kill() {
    killed_ = true;
    if (running()) process_->Kill();
  }

  bool running() const { return process_ != nullptr && !process_->ending(); }
  bool ended() const { return process_ != nullptr && process_->ending(); }
  bool refused_flags() const { return ended() && process_->refused_flags(); }
  bool ready() const { return ready_since_.has_value(); }
  bool given_up() const { return process_ == nullptr && !restart_at_; }
  int output() const { return running() ? process_->output() : -1; }
  std::string address() const { return Message("127.0.0.1:", port_->number()); }

 private:
  // A worker that loads is never given up, however often it dies: a request may be the cause.
  void PlanRestart() {
    if (ready_since_ && Clock::now() - *ready_since_ >= kSteadyAfter) pause_ = kFirstPause;
    ready_since_.reset();
    if (restarts_ == options_.max_restarts) {
      LogError(name_, " is given up after ", restarts_, " restarts (--max-restarts).");
      return;
    }
    LogInfo(name_, " restarts in ", pause_.count(), " s.");
    restart_at_ = Clock::now() + std::chrono::round<Clock::duration>(pause_);
    pause_ = std::min(2 * pause_, kLongestPause);
  }

  void Restart() {
    ++restarts_;
    if (const absl::Status status = Start(); !status.ok()) {
      LogError(name_, ": ", status.message());
      PlanRestart();
    }
  }

  const SupervisorOptions& options_;
  const std::string name_;
  const std::unique_ptr<ReservedPort> port_;
  std::vector<std::string> arguments_;

  std::unique_ptr<WorkerProcess> process_;  // Null between two processes.
  std::optional<Clock::time_point> ready_since_;
  Seconds silence_{};
  bool killed_ = false;

  int restarts_ = 0;  // Since it was last ready.
  Seconds pause_ = kFirstPause;
  std::optional<Clock::time_point> restart_at_;
};

Flags SupervisorFlags(SupervisorOptions& options) {
  return {{"--max-restarts", &options.max_restarts,
           "Gives a worker up after this many restarts in a row in which it does not load; 0 never "
           "restarts one",
           Flag::Range{0, 1e9}},
          {"--unresponsive-timeout", &options.unresponsive_timeout,
           "Seconds after which a worker process that shows no sign of life is replaced",
           Flag::Range{1, 1e6}}};
}

Supervisor::Supervisor(const SupervisorOptions& options) : options_(options) {}

// All are killed before any is waited for, since freeing a GPU takes a while.
Supervisor::~Supervisor() {
  for (const auto& ward : wards_) ward->Kill();
}

absl::Status Supervisor::Add(std::vector<std::string> arguments) {
  ASSIGN_OR_RETURN(std::unique_ptr<ReservedPort> port, ReservedPort::Take());
  wards_.push_back(
      std::make_unique<Ward>(options_, wards_.size(), std::move(port), std::move(arguments)));
  return wards_.back()->Start();
}

void Supervisor::Listen() {
  std::vector<pollfd> outputs;
  outputs.reserve(wards_.size());
  for (const auto& ward : wards_) outputs.push_back({ward->output(), POLLIN});
  const Clock::time_point start = Clock::now();
  poll(outputs.data(), outputs.size(), kTick.count());
  // A longer wait means that this process stood still too, as in a container that was paused.
  const Seconds waited = std::min<Seconds>(Clock::now() - start, kTick);
  for (size_t i = 0; i < wards_.size(); ++i) {
    if (outputs[i].revents != 0) {
      wards_[i]->Read();
    } else {
      wards_[i]->NoteSilence(waited);
    }
  }
}

absl::Status Supervisor::Tend() {
  Listen();
  for (const auto& ward : wards_) {
    if (ward->ended() && !loaded_) {
      ward->LogEnding();
      const absl::Status failure = absl::AbortedError("The model did not load.");
      return ward->refused_flags() ? AsUsageError(failure) : failure;
    }
    ward->Tend();
  }
  loaded_ = loaded_ || std::ranges::all_of(wards_, &Ward::ready);
  if (std::ranges::all_of(wards_, &Ward::given_up)) return absl::AbortedError("No worker is left.");
  return absl::OkStatus();
}

std::vector<std::string> Supervisor::addresses() const {
  std::vector<std::string> addresses;
  addresses.reserve(wards_.size());
  for (const auto& ward : wards_) addresses.push_back(ward->address());
  return addresses;
}

}  // namespace sluice
