#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"

namespace sluice {

// How a Generate call ended. Each has exactly one.
enum class CallOutcome { kStop, kLength, kAbort, kError, kRefused, kHandedOver };

// As in metrics and logs: "handed_over".
const char* NameOf(CallOutcome outcome);

// The Generate calls that a worker has taken on. It bounds their number, and can end them while the
// engine is in a long step or stuck. Thread-safe.
class OpenCalls {
 public:
  class Call {
   public:
    virtual ~Call() = default;

    // Ends the call, unless it has an outcome already. No lock of OpenCalls is held.
    virtual void Dismiss(CallOutcome outcome, const absl::Status& status) = 0;
  };

  // Takes on at most `capacity` sequences, running or waiting.
  explicit OpenCalls(int capacity) : capacity_(capacity) {}

  // At capacity the least urgent call that has yet to start is dismissed as refused, if this one is
  // more urgent; otherwise this one is RESOURCE_EXHAUSTED. A resumed call is always taken on, and
  // is never dismissed for another.
  absl::Status Admit(std::shared_ptr<Call> call, int priority, bool resumed);

  // A call's progress. Each ignores a call that is not open.
  void NoteStart(const Call& call);
  void NoteOutcome(const Call& call);  // It takes up no room now, however slow its reader is.
  void Remove(const Call& call);

  // From now on Admit fails with `refusal`.
  void Close(absl::Status refusal);
  // False if calls are still open at `deadline`.
  bool WaitUntilEmpty(std::chrono::steady_clock::time_point deadline);
  // Waits until calls have come and gone, and then none has come for `quiet`. One thread at a time.
  void WaitForLull(std::chrono::milliseconds quiet);
  void DismissAll(CallOutcome outcome, const absl::Status& status);

  // The calls that have no outcome yet.
  int sequences() const;

 private:
  using Rank = std::pair<int, uint64_t>;  // Priority, then arrival.

  struct Entry {
    std::shared_ptr<Call> call;
    Rank rank;
    bool takes_room = true;
  };

  absl::Status Full() const;
  void FreeRoom(Entry& entry);

  const int capacity_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable emptied_;
  absl::flat_hash_map<const Call*, Entry> entries_;
  std::map<Rank, const Call*> displaceable_;
  int sequences_ = 0;
  uint64_t arrivals_ = 0;
  uint64_t arrivals_at_lull_ = 0;
  absl::Status refusal_;
};

}  // namespace sluice
