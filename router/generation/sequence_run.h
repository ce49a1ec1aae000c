#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "net/event_loop.h"
#include "router/generation/choice_builder.h"
#include "router/generation/request.h"
#include "router/generation/retry_record.h"
#include "router/metrics.h"
#include "router/pool/worker_pool.h"

namespace sluice {

// One choice's time on the workers. It sends the sequence to a replica and, when that fails, on to
// the next with the tokens received so far. The text state stays here throughout, so the client
// sees only a pause. Belongs to the router's loop.
class SequenceRun : private AssignmentListener {
 public:
  // The request. Any of its calls may destroy the run.
  class Owner {
   public:
    virtual ~Owner() = default;

    virtual void OnPart(Choice part, const ServedModel& served_by) = 0;
    virtual void Fail(const absl::Status& status) = 0;

    // Starts the request again on another revision of its model. False if it is too late for that.
    virtual bool TryOtherRevision(RetryRecord record) = 0;

    // For a run that every worker is too full for. The owner calls its TakeTurn, now or later.
    // False if the request has no place on any worker to pass on.
    virtual bool AwaitTurn(SequenceRun& run) = 0;
  };

  // What the choices of one request share.
  struct Shared {
    EventLoop& loop;
    WorkerPool& pool;
    RouterMetrics& metrics;
    RequestContext context;

    std::string numerics_fingerprint;   // Of the first replica, so that the choices agree.
    std::weak_ptr<Replica> refuge;      // Retries go here together, to put one worker at risk.
    std::vector<std::string> replicas;  // The addresses that it was sent to, each once.
    int failovers = 0;
  };

  // `request` and `shared` must outlive it.
  SequenceRun(Owner& owner, Shared& shared, const ValidRequest& request, int index,
              RetryRecord record);

  // Sends it to a replica, or waits for one.
  void Dispatch();

  // Offers it to the workers again. With `in_place_of_another` choice, a full queue takes it too.
  void TakeTurn(bool in_place_of_another);

  // The owner hears no more.
  void Abort();

  const ChoiceBuilder& builder() const { return builder_; }

  // On the replica that gave its first output: as that reports it, or else from sending to output.
  double prefill_seconds() const { return prefill_seconds_; }

 private:
  using Clock = std::chrono::steady_clock;

  void OnUpdate(SequenceUpdate update) override;
  void OnSetback(const Setback& setback) override;

  bool TryAssign();
  ReplicaWishes Wishes() const;
  void WaitForReplica();
  void StopWaiting();
  void NoteOutput(const Choice& part);
  void Deliver(Choice part);
  void Note(const Setback& setback, const std::shared_ptr<Replica>& replica);
  absl::Status Abandonment() const;

  Owner& owner_;
  Shared& shared_;
  const ValidRequest& request_;
  ChoiceBuilder builder_;
  std::unique_ptr<Assignment> assignment_;
  std::shared_ptr<const ServedModel> assigned_model_;
  std::shared_ptr<const ServedModel> source_;  // Of its last output.

  RetryRecord record_;
  std::vector<std::shared_ptr<Replica>> excluded_;  // They were full or gave an error.
  std::vector<std::shared_ptr<Replica>> avoided_;
  std::shared_ptr<Replica> suspect_;  // Its error is its own fault if another gets further.
  std::optional<Setback> last_setback_;
  bool moving_ = false;  // It has left a replica, and no other has answered for it yet.
  bool resumed_ = false;
  std::shared_ptr<void> watch_;  // While it waits for a replica.
  Timer patience_;

  Clock::time_point last_event_;  // Its sending, then each output.
  Clock::time_point first_output_;
  bool on_first_source_ = true;
  double prefill_seconds_ = 0;
};

}  // namespace sluice
