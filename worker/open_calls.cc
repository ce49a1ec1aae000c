#include "worker/open_calls.h"

#include <array>
#include <thread>
#include <vector>

#include "engine/base/status.h"

namespace sluice {

const char* NameOf(CallOutcome outcome) {
  constexpr std::array kNames = {"stop", "length", "abort", "error", "refused", "handed_over"};
  return kNames.at(static_cast<size_t>(outcome));
}

absl::Status OpenCalls::Admit(std::shared_ptr<Call> call, int priority, bool resumed) {
  std::unique_lock lock(mutex_);
  RETURN_IF_ERROR(refusal_);
  const Rank rank = {priority, ++arrivals_};
  std::shared_ptr<Call> displaced;
  if (sequences_ >= capacity_ && !resumed) {
    if (displaceable_.empty() || displaceable_.rbegin()->first < rank) return Full();
    Entry& least_urgent = entries_.at(displaceable_.rbegin()->second);
    displaced = least_urgent.call;
    FreeRoom(least_urgent);
  }
  const Call* const key = call.get();
  entries_[key] = {std::move(call), rank};
  if (!resumed) displaceable_[rank] = key;
  ++sequences_;
  lock.unlock();
  if (displaced != nullptr) displaced->Dismiss(CallOutcome::kRefused, Full());
  return absl::OkStatus();
}

absl::Status OpenCalls::Full() const {
  return absl::ResourceExhaustedError(
      Message("the worker's queue is full: it takes ", capacity_,
              " sequences (--max-num-seqs plus --max-queued-requests). Try again later."));
}

void OpenCalls::FreeRoom(Entry& entry) {
  displaceable_.erase(entry.rank);
  if (std::exchange(entry.takes_room, false)) --sequences_;
}

void OpenCalls::NoteStart(const Call& call) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(&call);
  if (found != entries_.end()) displaceable_.erase(found->second.rank);
}

void OpenCalls::NoteOutcome(const Call& call) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(&call);
  if (found != entries_.end()) FreeRoom(found->second);
}

void OpenCalls::Remove(const Call& call) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(&call);
  if (found == entries_.end()) return;
  FreeRoom(found->second);
  entries_.erase(found);
  if (entries_.empty()) emptied_.notify_all();
}

void OpenCalls::Close(absl::Status refusal) {
  const std::lock_guard lock(mutex_);
  refusal_ = std::move(refusal);
}

bool OpenCalls::WaitUntilEmpty(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  return emptied_.wait_until(lock, deadline, [&] { return entries_.empty(); });
}

void OpenCalls::WaitForLull(std::chrono::milliseconds quiet) {
  std::unique_lock lock(mutex_);
  do {
    emptied_.wait(lock, [&] { return entries_.empty() && arrivals_ != arrivals_at_lull_; });
    arrivals_at_lull_ = arrivals_;
    lock.unlock();
    std::this_thread::sleep_for(quiet);
    lock.lock();
  } while (arrivals_ != arrivals_at_lull_);
}

void OpenCalls::DismissAll(CallOutcome outcome, const absl::Status& status) {
  std::vector<std::shared_ptr<Call>> calls;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, entry] : entries_) calls.push_back(entry.call);
  }
  for (const std::shared_ptr<Call>& call : calls) call->Dismiss(outcome, status);
}

int OpenCalls::sequences() const {
  const std::lock_guard lock(mutex_);
  return sequences_;
}

}  // namespace sluice
