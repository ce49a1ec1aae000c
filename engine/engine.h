#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/loaded_model.h"

namespace sluice {

// Follows one sequence. It is called on the engine thread and must not block.
class SequenceObserver {
 public:
  virtual ~SequenceObserver() = default;

  // The sequence's first step is about to run.
  virtual void OnStart() {}
  // The last call, and only that, has a finish.
  virtual void OnUpdate(const Update& update) = 0;
};

// Runs the step loop on a thread of its own. Thread-safe; no call waits for a step.
class Engine {
 public:
  // If a device or a rank is lost, or a step stalls, `on_failure` is called once. Every request
  // then fails, as soon as the engine thread is free.
  explicit Engine(LoadedModel model, std::function<void()> on_failure = [] {});
  // Aborts what is left and waits for the steps in flight.
  ~Engine();

  const ModelInfo& model() const { return model_; }

  // Validates and queues a request. After an error the observer is never called.
  absl::StatusOr<SequenceId> Submit(Request request, std::shared_ptr<SequenceObserver> observer);

  // Ends a sequence with `finish` before the next step, unless it has ended by then.
  void End(SequenceId id, Finish finish);

  // Never older than the updates that observers have seen.
  SchedulerStats stats() const;

  // Up to date in the same way.
  const StepMeter& meter() const { return executor_->meter(); }

  // Not OK from just before `on_failure` on.
  absl::Status health() const;

 private:
  struct Arrival {
    SequenceId id = 0;
    Request request;
    std::shared_ptr<SequenceObserver> observer;
  };
  struct Watch {
    std::shared_ptr<SequenceObserver> observer;
    bool started = false;
  };
  struct Flight {
    StepPlan plan;
    std::unique_ptr<Executor::Step> step;
  };

  // Lets a constraint wake the engine, which it may outlive.
  struct Bell {
    std::mutex mutex;
    Engine* engine = nullptr;
  };

  void Run();
  void Wake();
  // Waits for work and hands the inbox to the scheduler. False once the engine is stopping.
  bool TakeInbox();
  absl::Status Step();
  // Plans and submits a step. False if nothing can run before a step in flight retires.
  absl::StatusOr<bool> Launch();
  absl::Status RetireOldest();
  // Thread-safe.
  void ReportFailure(const absl::Status& cause);
  std::optional<uint64_t> Pulse() const;
  void Publish(const std::vector<Update>& updates);
  void EndAll(Finish finish, const absl::Status& error);

  const ModelInfo model_;
  const std::function<void()> on_failure_;
  const std::shared_ptr<Bell> bell_{new Bell{.engine = this}};

  // The engine thread's own.
  const std::unique_ptr<Executor> executor_;
  const std::unique_ptr<Drafter> drafter_;  // May be null.
  Scheduler scheduler_;
  std::deque<Flight> in_flight_;  // Oldest first.
  absl::flat_hash_map<SequenceId, Watch> watches_;
  bool held_up_ = false;  // Nothing can run until a constraint is ready.

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable wake_;
  std::vector<Arrival> arrivals_;
  std::vector<std::pair<SequenceId, Finish>> endings_;
  SequenceId last_id_ = 0;
  SchedulerStats stats_;
  absl::Status health_;
  bool woken_ = false;
  bool stopping_ = false;

  std::atomic<bool> resting_ = true;  // The engine thread waits for work.
  std::atomic<uint64_t> rounds_ = 0;  // Of its loop.
  Watchdog watchdog_;
  std::thread thread_;
};

}  // namespace sluice
