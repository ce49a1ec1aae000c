#include "worker/generate_call.h"

#include <cmath>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "engine/grammar/grammar_constraint.h"
#include "engine/schedule/request_check.h"
#include "engine/text/utf8.h"
#include "proto/transport.h"
#include "worker/translation.h"

namespace sluice {
namespace {

constexpr size_t kMostLoggedBytes = 256;  // Of a value that the caller chose.

double MillisecondsToLog(double seconds) { return std::round(seconds * 1e5) / 100; }

// A message goes percent-encoded within 8 KiB of metadata. Past that the caller would get
// RESOURCE_EXHAUSTED, and take it for a full queue.
absl::Status Shortened(const absl::Status& status) {
  constexpr size_t kMostBytes = 2000;
  std::string message(status.message().substr(0, kMostBytes));
  message.resize(message.size() - UnfinishedUtf8Suffix(message));
  return {status.code(), message};
}

CallOutcome OutcomeOf(Finish finish) {
  if (finish == Finish::kStop) return CallOutcome::kStop;
  if (finish == Finish::kLength) return CallOutcome::kLength;
  return finish == Finish::kAbort ? CallOutcome::kAbort : CallOutcome::kError;
}

absl::Status CheckWeights(const v1::GenerateRequest& request, const ModelInfo& model) {
  const std::string& wanted = request.weights_fingerprint();
  if (wanted.empty() || wanted == model.weights_fingerprint) return absl::OkStatus();
  return absl::FailedPreconditionError(
      Message("weights_fingerprint: this worker holds other weights, ", model.weights_fingerprint,
              ". Describe it again."));
}

// Shared by gRPC, the engine and OpenCalls. Whichever of them ends it first gives it its outcome,
// and none waits for a step.
class GenerateCall : public GenerateReactor, public SequenceObserver, public OpenCalls::Call {
 public:
  GenerateCall(const CallSetting& setting, const v1::GenerateRequest& request)
      : setting_(setting),
        log_fields_({{"request_id", request.request_id().substr(0, kMostLoggedBytes)},
                     {"traceparent", request.traceparent().substr(0, kMostLoggedBytes)},
                     {"priority", request.priority()},
                     {"prompt_tokens", request.prompt_ids_size()},
                     {"resumed_tokens", request.output_ids_size()}}),
        meter_(setting.metrics, request.prompt_ids_size(), request.output_ids_size()) {}

  void Begin(std::shared_ptr<GenerateCall> self, const v1::GenerateRequest& request) {
    held_by_grpc_ = std::move(self);
    const absl::StatusOr<SequenceId> id = Submit(request);
    const std::lock_guard lock(mutex_);
    if (!id.ok()) {
      Conclude(CallOutcome::kRefused, id.status());
      return;
    }
    id_ = *id;
    if (outcome_) EndSequence();  // It was dismissed on its way in.
  }

  void OnStart() override {
    const std::lock_guard lock(mutex_);
    if (outcome_) return;
    meter_.NoteStart();
    setting_.open_calls.NoteStart(*this);
  }

  void OnUpdate(const Update& update) override {
    const std::lock_guard lock(mutex_);
    if (outcome_) return;
    const bool first_token = meter_.generated() == 0 && !update.tokens.empty();
    meter_.NoteUpdate(update);
    if (update.finish == sluice::Finish::kError) {
      // A grammar that cannot be enforced is the request's fault.
      const bool refused = absl::IsInvalidArgument(update.error) && meter_.generated() == 0;
      Conclude(refused ? CallOutcome::kRefused : CallOutcome::kError, update.error);
    } else if (update.finish == sluice::Finish::kAbort) {
      Conclude(CallOutcome::kAbort, absl::UnavailableError("the worker is shutting down"));
    } else {
      AppendUpdate(update, Pending());
      if (first_token) SetTimes(meter_.times(), Pending());
      if (update.finish != sluice::Finish::kNone) Conclude(OutcomeOf(update.finish), {});
      Pump();
    }
  }

  void Dismiss(CallOutcome outcome, const absl::Status& status) override {
    const std::lock_guard lock(mutex_);
    // One that started just as it was displaced goes on: a refusal must come before any output.
    if (outcome_ || (outcome == CallOutcome::kRefused && meter_.started())) return;
    Conclude(outcome, status);
    EndSequence();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    const std::lock_guard lock(mutex_);
    writing_ = false;
    Pump();
  }

  void OnCancel() override {
    const std::lock_guard lock(mutex_);
    pending_.reset();
    status_ = absl::CancelledError();
    if (outcome_) return;
    Conclude(CallOutcome::kAbort, status_);
    EndSequence();
  }

  // The line is written here since a full log pipe must not hold up the engine thread.
  void OnDone() override {
    const auto last_reference = std::move(held_by_grpc_);
    Log();
    setting_.open_calls.Remove(*this);
  }

 private:
  absl::StatusOr<SequenceId> Submit(const v1::GenerateRequest& message) {
    const ModelInfo& model = setting_.engine.model();
    RETURN_IF_ERROR(CheckWeights(message, model));
    Request request = ToEngineRequest(message);
    // First, or a bad request could take a good one's place in the queue.
    RETURN_IF_ERROR(CheckRequest(request, model.config.spec.vocab_size, model.max_model_len));
    RETURN_IF_ERROR(
        setting_.open_calls.Admit(held_by_grpc_, message.priority(), message.resumed()));
    if (message.has_grammar()) {
      request.constraint = NewGrammarConstraint(setting_.grammars, ToGrammar(message.grammar()),
                                                message.drops_first_space());
    }
    return setting_.engine.Submit(std::move(request), held_by_grpc_);
  }

  void Log() {
    std::unique_lock lock(mutex_);
    const RequestTimes times = meter_.times();
    LogFields fields = log_fields_;
    fields.insert(fields.end(), {{"outcome", NameOf(*outcome_)},
                                 {"status", absl::StatusCodeToString(status_.code())},
                                 {"completion_tokens", meter_.generated()},
                                 {"queue_ms", MillisecondsToLog(times.queue)},
                                 {"prefill_ms", MillisecondsToLog(times.prefill)},
                                 {"decode_ms", MillisecondsToLog(times.decode)}});
    lock.unlock();
    LogLine(setting_.log_level, "sequence ended", fields);
  }

  // The rest need the lock.

  v1::GenerateResponse& Pending() { return pending_ ? *pending_ : pending_.emplace(); }

  void EndSequence() {
    if (id_) setting_.engine.End(*id_, sluice::Finish::kAbort);
  }

  void Conclude(CallOutcome outcome, const absl::Status& status) {
    if (outcome_) return;
    outcome_ = outcome;
    status_ = status;
    meter_.NoteOutcome(outcome);
    setting_.open_calls.NoteOutcome(*this);
    if (outcome == CallOutcome::kHandedOver) {
      Pending().set_sequence_id(id_.value_or(0));
      Pending().set_cached_tokens(meter_.cached_tokens());
      Pending().set_handed_over(true);
    }
    if (status.ok() || outcome == CallOutcome::kHandedOver) SetTimes(meter_.times(), Pending());
    Pump();
  }

  // Starts the next write, or after the last one ends the call.
  void Pump() {
    if (writing_ || finished_) return;
    if (pending_) {
      in_flight_ = *std::exchange(pending_, std::nullopt);
      writing_ = true;
      StartWrite(&in_flight_);
    } else if (outcome_) {
      finished_ = true;
      Finish(ToGrpcStatus(Shortened(status_)));
    }
  }

  const CallSetting setting_;
  const LogFields log_fields_;
  std::shared_ptr<GenerateCall> held_by_grpc_;

  std::mutex mutex_;  // Guards the rest.
  RequestMeter meter_;
  std::optional<SequenceId> id_;
  std::optional<v1::GenerateResponse> pending_;
  v1::GenerateResponse in_flight_;
  std::optional<CallOutcome> outcome_;
  absl::Status status_;
  bool writing_ = false;
  bool finished_ = false;
};

class RefusedCall : public GenerateReactor {
 public:
  explicit RefusedCall(const absl::Status& status) { Finish(ToGrpcStatus(status)); }
  void OnDone() override { delete this; }
};

}  // namespace

GenerateReactor* StartGenerateCall(const CallSetting& setting, const v1::GenerateRequest& request) {
  const auto call = std::make_shared<GenerateCall>(setting, request);
  call->Begin(call, request);
  return call.get();
}

GenerateReactor* RefuseGenerateCall(const absl::Status& status) { return new RefusedCall(status); }

}  // namespace sluice
