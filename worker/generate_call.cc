#include "worker/generate_call.h"

#include <memory>
#include <mutex>
#include <optional>

#include "proto/transport.h"
#include "worker/translation.h"

namespace sluice {
namespace {

// Shared by gRPC and the engine, so that a cancelled call ends without waiting for a step.
class GenerateCall : public GenerateReactor, public RequestMeter {
 public:
  GenerateCall(Engine& engine, WorkerMetrics& metrics, int prompt_tokens)
      : RequestMeter(metrics, prompt_tokens), engine_(engine) {}

  void Start(std::shared_ptr<GenerateCall> self, Request request) {
    held_by_grpc_ = std::move(self);
    const absl::StatusOr<SequenceId> id = engine_.Submit(std::move(request), held_by_grpc_);
    if (id.ok()) {
      id_ = *id;
    } else {
      Close(ToGrpcStatus(id.status()));
    }
  }

  void OnUpdate(const Update& update) override {
    RequestMeter::OnUpdate(update);
    const std::lock_guard lock(mutex_);
    if (outcome_) return;
    if (update.finish == sluice::Finish::kError) {
      outcome_ = ToGrpcStatus(update.error);
    } else if (update.finish == sluice::Finish::kAbort) {
      outcome_ = grpc::Status(grpc::StatusCode::UNAVAILABLE, "the worker is shutting down");
    } else {
      AppendUpdate(update, pending_);
      if (update.finish != sluice::Finish::kNone) outcome_ = grpc::Status::OK;
    }
    Pump();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) OnCancel();
    const std::lock_guard lock(mutex_);
    writing_ = false;
    Pump();
  }

  void OnCancel() override {
    engine_.End(id_, sluice::Finish::kAbort);
    Close(grpc::Status::CANCELLED);
  }

  void OnDone() override { const auto last_reference = std::move(held_by_grpc_); }

 private:
  void Close(const grpc::Status& status) {
    const std::lock_guard lock(mutex_);
    pending_.Clear();
    outcome_ = status;
    Pump();
  }

  // Starts the next write, or after the last one ends the call. Needs the lock.
  void Pump() {
    if (writing_ || finished_) return;
    if (pending_.sequence_id() != 0) {
      in_flight_.Swap(&pending_);
      pending_.Clear();
      writing_ = true;
      StartWrite(&in_flight_);
    } else if (outcome_) {
      finished_ = true;
      Finish(*outcome_);
    }
  }

  Engine& engine_;
  std::shared_ptr<GenerateCall> held_by_grpc_;
  SequenceId id_ = 0;  // Set before gRPC can call any reaction.

  std::mutex mutex_;
  v1::GenerateResponse pending_;
  v1::GenerateResponse in_flight_;
  std::optional<grpc::Status> outcome_;
  bool writing_ = false;
  bool finished_ = false;
};

class RefusedCall : public GenerateReactor {
 public:
  explicit RefusedCall(const absl::Status& status) { Finish(ToGrpcStatus(status)); }
  void OnDone() override { delete this; }
};

}  // namespace

GenerateReactor* StartGenerateCall(Engine& engine, WorkerMetrics& metrics,
                                   const v1::GenerateRequest& request) {
  const auto call = std::make_shared<GenerateCall>(engine, metrics, request.prompt_ids_size());
  call->Start(call, ToEngineRequest(request));
  return call.get();
}

GenerateReactor* RefuseGenerateCall(const absl::Status& status) { return new RefusedCall(status); }

}  // namespace sluice
