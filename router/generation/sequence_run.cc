#include "router/generation/sequence_run.h"

#include <algorithm>
#include <utility>

#include "engine/base/log.h"

namespace sluice {
namespace {

using Kind = Setback::Kind;

}  // namespace

SequenceRun::SequenceRun(Owner& owner, Shared& shared, const ValidRequest& request, int index,
                         RetryRecord record)
    : owner_(owner),
      shared_(shared),
      request_(request),
      builder_(request, index),
      record_(std::move(record)),
      patience_(shared.loop) {}

void SequenceRun::Dispatch() {
  if (TryAssign()) return StopWaiting();
  const auto last_was = [&](Kind kind) { return last_setback_ && last_setback_->kind == kind; };
  if (last_was(Kind::kFull) && !resumed_ && owner_.AwaitTurn(*this)) return;
  if (last_was(Kind::kFull) || last_was(Kind::kFailed)) return owner_.Fail(Abandonment());
  // What was full or failing then may not be so by the end of a wait.
  if (!std::exchange(excluded_, {}).empty()) return Dispatch();
  const bool revision_gone = shared_.pool.CountSound(*request_.model) == 0 &&
                             shared_.pool.HasOtherRevision(request_.model_name, *request_.model);
  if (revision_gone && owner_.TryOtherRevision(record_)) return;
  WaitForReplica();
}

void SequenceRun::TakeTurn(bool in_place_of_another) {
  resumed_ = in_place_of_another;
  last_setback_.reset();
  excluded_.clear();
  Dispatch();
}

void SequenceRun::Abort() {
  assignment_.reset();
  StopWaiting();
}

bool SequenceRun::TryAssign() {
  const ServedModel& model = *request_.model;
  if (record_.suspect() && shared_.pool.CountSound(model) < 2) return false;
  SequenceSpec spec = builder_.Restart();
  spec.request_id = shared_.context.id;
  spec.traceparent = shared_.context.traceparent;
  spec.deadline = shared_.context.deadline;
  spec.resumed = resumed_;
  assignment_ = shared_.pool.Assign(model, spec, Wishes(), *this);
  if (assignment_ == nullptr) return false;

  const std::shared_ptr<Replica>& replica = assignment_->replica();
  assigned_model_ = replica->model();
  if (shared_.numerics_fingerprint.empty()) {
    shared_.numerics_fingerprint = assigned_model_->numerics_fingerprint;
  }
  if (record_.deaths() > 0) shared_.refuge = replica;
  if (std::ranges::count(shared_.replicas, replica->address()) == 0) {
    shared_.replicas.push_back(replica->address());
  }
  const LoadEstimate::Prefill& prefill = assignment_->prefill();
  shared_.metrics.Routed(prefill.tokens, prefill.tokens - prefill.uncached_tokens);
  if (!builder_.started()) last_event_ = Clock::now();
  return true;
}

ReplicaWishes SequenceRun::Wishes() const {
  // A worker that had died already must not be taken for a second victim.
  const bool after_death = record_.deaths() > 0;
  return {.excluded = excluded_,
          .avoided = avoided_,
          .numerics_fingerprint =
              source_ != nullptr ? source_->numerics_fingerprint : shared_.numerics_fingerprint,
          .favourite = after_death ? shared_.refuge.lock().get() : nullptr,
          .confirm = after_death};
}

void SequenceRun::WaitForReplica() {
  if (watch_ != nullptr) return;
  shared_.metrics.WaitStarted();
  watch_ = shared_.pool.Watch([this] { Dispatch(); });
  patience_.Start(ToMilliseconds(shared_.pool.options().failover_timeout),
                  [this] { owner_.Fail(Abandonment()); });
}

void SequenceRun::StopWaiting() {
  if (std::exchange(watch_, nullptr) == nullptr) return;
  shared_.metrics.WaitEnded();
  patience_.Cancel();
}

void SequenceRun::OnUpdate(SequenceUpdate update) {
  if (std::exchange(moving_, false)) {
    ++shared_.failovers;
    shared_.metrics.Failover();
  }
  const std::optional<SequenceTimes> times = update.times;
  std::optional<Choice> part = builder_.Add(std::move(update));
  if (part) NoteOutput(*part);
  if (times && on_first_source_) prefill_seconds_ = times->prefill_seconds;
  if (!part) return;
  if (suspect_ != nullptr) std::exchange(suspect_, nullptr)->OnSequenceFailure();
  if (part->finish != FinishReason::kNone) {
    assignment_->Finish(
        HashPrefixes(request_.cache_salt, builder_.prompt_ids(), builder_.output_ids()));
    assignment_.reset();
  }
  Deliver(*std::move(part));
}

void SequenceRun::Deliver(Choice part) {
  if (part.finish != FinishReason::kNone) {
    part.summary.prefill_seconds = prefill_seconds_;
    part.summary.decode_seconds = RouterMetrics::Duration(last_event_ - first_output_).count();
  }
  owner_.OnPart(std::move(part), *source_);
}

void SequenceRun::NoteOutput(const Choice& part) {
  const Clock::time_point now = Clock::now();
  const RouterMetrics::Duration waited = now - std::exchange(last_event_, now);
  if (part.first) {
    first_output_ = now;
    prefill_seconds_ = waited.count();
  } else {
    shared_.metrics.NextToken(waited);
  }
  if (source_ == assigned_model_) return;
  if (source_ && source_->numerics_fingerprint != assigned_model_->numerics_fingerprint) {
    shared_.metrics.InexactFailover();
  }
  source_ = assigned_model_;
}

void SequenceRun::OnSetback(const Setback& setback) {
  const std::shared_ptr<Replica> replica = assignment_->replica();
  assignment_.reset();
  if (setback.kind == Kind::kFinal) return owner_.Fail(setback.status);
  Note(setback, replica);
  if (std::optional<Choice> last = builder_.FinishIfComplete()) {
    return Deliver(*std::move(last));
  }
  if (record_.Exhausted(shared_.pool.options().max_retries)) return owner_.Fail(Abandonment());
  Dispatch();
}

void SequenceRun::Note(const Setback& setback, const std::shared_ptr<Replica>& replica) {
  last_setback_ = setback;
  if (setback.kind == Kind::kFull) {
    shared_.metrics.WorkerFull();
    excluded_.push_back(replica);
    return;
  }
  LogLine(setback.kind == Kind::kDeclined ? LogLevel::kInfo : LogLevel::kWarning,
          "sequence interrupted",
          {{"request_id", shared_.context.id},
           {"replica", replica->address()},
           {"completion_tokens", int64_t{builder_.completion_tokens()}},
           {"cause", setback.status.ToString()}});
  if (record_.Add(setback, builder_.completion_tokens())) {
    excluded_.clear();
    avoided_.clear();
  }
  (setback.kind == Kind::kFailed ? excluded_ : avoided_).push_back(replica);
  if (setback.unproven) suspect_ = replica;
  moving_ = resumed_ = true;
  on_first_source_ = !builder_.started();
}

// What the client is told when the sequence can go no further.
absl::Status SequenceRun::Abandonment() const {
  const std::string& model = request_.model->names.front();
  if (!last_setback_) return shared_.pool.catalog().ExplainAbsence(model);
  const Kind kind = last_setback_->kind;
  const absl::Status& status = last_setback_->status;
  if (kind == Kind::kFull) return WithContext(status, "Every worker for " + model + " is full");
  if (kind == Kind::kFailed) return WithContext(status, "The worker failed");
  if (record_.suspect()) {
    return absl::UnavailableError(
        Message("The worker was lost ", record_.deaths(),
                " times in a row while it ran this request, which may be the cause."));
  }
  return absl::UnavailableError(
      "The worker was lost before it finished, and no other took over. Try again.");
}

}  // namespace sluice
