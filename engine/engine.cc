#include "engine/engine.h"

#include "engine/base/log.h"
#include "engine/base/random_bits.h"
#include "engine/schedule/request_check.h"

namespace sluice {

Engine::Engine(LoadedModel model, std::function<void()> on_failure)
    : model_(std::move(model.info)),
      on_failure_(std::move(on_failure)),
      executor_(std::move(model.executor)),
      drafter_(std::move(model.drafter)),
      scheduler_(model_.scheduling),
      // So that a Stop that was meant for a worker before this one ends nobody's sequence.
      last_id_(RandomBits() >> 16),
      watchdog_(
          model_.stall_timeout, [this] { return Pulse(); },
          [this] { ReportFailure(executor_->ranks().DeclareStalled(model_.stall_timeout)); }),
      thread_([this] { Run(); }) {}

Engine::~Engine() {
  {
    const std::lock_guard lock(bell_->mutex);
    bell_->engine = nullptr;
  }
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

absl::StatusOr<SequenceId> Engine::Submit(Request request,
                                          std::shared_ptr<SequenceObserver> observer) {
  RETURN_IF_ERROR(CheckRequest(request, model_.config.spec.vocab_size, model_.max_model_len));
  if (request.constraint) {
    if (std::exchange(request.ignore_eos, false)) request.min_tokens = request.max_tokens;
    request.constraint->Attach([bell = bell_] {
      const std::lock_guard lock(bell->mutex);
      if (bell->engine != nullptr) bell->engine->Wake();
    });
  }
  if (!request.ignore_eos) {
    const std::vector<TokenId>& eos_ids = model_.config.eos_ids;
    request.stop_ids.insert(request.stop_ids.end(), eos_ids.begin(), eos_ids.end());
  }
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(health_);
  arrivals_.push_back({++last_id_, std::move(request), std::move(observer)});
  wake_.notify_one();
  return last_id_;
}

void Engine::End(SequenceId id, Finish finish) {
  const std::lock_guard lock(mutex_);
  endings_.emplace_back(id, finish);
  wake_.notify_one();
}

void Engine::Wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  wake_.notify_one();
}

SchedulerStats Engine::stats() const {
  const std::lock_guard lock(mutex_);
  SchedulerStats stats = stats_;
  stats.waiting += static_cast<int>(arrivals_.size());
  for (const Arrival& arrival : arrivals_) {
    stats.queued_tokens += std::ssize(arrival.request.prompt) + std::ssize(arrival.request.output);
  }
  return stats;
}

absl::Status Engine::health() const {
  const std::lock_guard lock(mutex_);
  return health_;
}

void Engine::Run() {
  absl::Status status;
  while (status.ok() && TakeInbox()) status = Step();
  if (!status.ok()) {
    ReportFailure(status);
    TakeInbox();
  }
  status = health();
  EndAll(status.ok() ? Finish::kAbort : Finish::kError, status);
  for (Flight& flight : in_flight_) executor_->Wait(std::move(flight.step)).IgnoreError();
  resting_ = true;
}

bool Engine::TakeInbox() {
  std::unique_lock lock(mutex_);
  const bool was_idle = scheduler_.idle() || held_up_;
  resting_ = true;
  wake_.wait(lock, [&] {
    return stopping_ || !was_idle || woken_ || !arrivals_.empty() || !endings_.empty();
  });
  woken_ = held_up_ = false;
  if (was_idle) executor_->meter().Resume(StepMeter::Clock::now());
  ++rounds_;
  resting_ = false;
  for (Arrival& arrival : std::exchange(arrivals_, {})) {
    scheduler_.Add(arrival.id, std::move(arrival.request));
    watches_[arrival.id].observer = std::move(arrival.observer);
    ++stats_.waiting;
  }
  std::vector<Update> updates;
  for (const auto& [id, finish] : std::exchange(endings_, {})) {
    if (std::optional<Update> last = scheduler_.End(id, finish))
      updates.push_back(*std::move(last));
  }
  const bool stopping = stopping_;
  lock.unlock();
  Publish(updates);
  return !stopping;
}

// The device is given as many steps as it takes before the oldest is waited for.
absl::Status Engine::Step() {
  ASSIGN_OR_RETURN(const bool launched, Launch());
  if (launched && std::ssize(in_flight_) < executor_->StepsInFlight()) return absl::OkStatus();
  held_up_ = in_flight_.empty();
  return held_up_ ? absl::OkStatus() : RetireOldest();
}

absl::StatusOr<bool> Engine::Launch() {
  StepPlan plan = scheduler_.Plan();
  if (plan.items.empty()) return false;
  Publish({});
  for (const StepItem& item : plan.items) {
    Watch& watch = watches_.at(item.id);
    if (!std::exchange(watch.started, true)) watch.observer->OnStart();
  }
  if (!plan.drafts.empty()) RETURN_IF_ERROR(drafter_->Draft(plan));
  std::unique_ptr<Executor::Step> step = executor_->Submit(plan);
  in_flight_.push_back({std::move(plan), std::move(step)});
  return true;
}

absl::Status Engine::RetireOldest() {
  Flight flight = std::move(in_flight_.front());
  in_flight_.pop_front();
  ASSIGN_OR_RETURN(StepResult result, executor_->Wait(std::move(flight.step)));
  Publish(scheduler_.Commit(flight.plan, std::move(result)));
  return absl::OkStatus();
}

void Engine::ReportFailure(const absl::Status& cause) {
  {
    const std::lock_guard lock(mutex_);
    if (!health_.ok()) return;
    health_ = absl::UnavailableError(Message("the worker's device failed: ", cause.message()));
    stopping_ = true;
  }
  wake_.notify_one();
  LogError("The device failed: ", cause.message());
  on_failure_();
}

std::optional<uint64_t> Engine::Pulse() const {
  if (resting_) return std::nullopt;
  return rounds_ + executor_->ranks().Pulse() + (drafter_ ? drafter_->ranks().Pulse() : 0);
}

void Engine::Publish(const std::vector<Update>& updates) {
  {
    const SchedulerStats stats = scheduler_.stats();
    const std::lock_guard lock(mutex_);
    stats_ = stats;
  }
  for (const Update& update : updates) {
    watches_.at(update.id).observer->OnUpdate(update);
    if (update.finish != Finish::kNone) watches_.erase(update.id);
  }
}

void Engine::EndAll(Finish finish, const absl::Status& error) {
  std::vector<Update> updates;
  for (const auto& [id, watch] : watches_) {
    updates.push_back(scheduler_.End(id, finish).value());
    updates.back().error = error;
  }
  Publish(updates);
}

}  // namespace sluice
