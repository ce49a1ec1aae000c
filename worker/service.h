#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/base/log.h"
#include "engine/engine.h"
#include "engine/grammar/grammar_compiler.h"
#include "sluice/v1/worker.grpc.pb.h"
#include "worker/metrics.h"
#include "worker/open_calls.h"

namespace sluice {

// A worker only moves down this list.
enum class WorkerPhase { kLoading, kServing, kDraining, kFailed };

const char* NameOf(WorkerPhase phase);

// sluice.v1.Worker. It answers UNAVAILABLE until Serve is called. Thread-safe.
class WorkerService : public v1::Worker::CallbackService {
 public:
  struct Options {
    std::vector<std::string> model_names;
    int max_queued_requests = 0;
    LogLevel call_log_level = LogLevel::kInfo;
    std::string metrics_prefix;
  };

  explicit WorkerService(Options options);

  // Call once. If the engine fails or stalls, `on_failure` gets the cause, and every call ends with
  // it. `on_failure` must not block.
  void Serve(LoadedModel model, std::function<void(const absl::Status&)> on_failure);

  // Refuses new sequences from now on. False, with no effect, unless the worker was serving.
  bool BeginDrain();
  // Waits for the open calls, and hands over those that are left at `deadline`.
  void FinishDrain(std::chrono::steady_clock::time_point deadline);

  // As in OpenCalls. Only after Serve.
  void WaitForLull(std::chrono::milliseconds quiet) { open_calls_->WaitForLull(quiet); }

  WorkerPhase phase() const { return phase_; }
  // In Prometheus's format. Empty while the model loads.
  std::string MetricsText() const;

  grpc::ServerWriteReactor<v1::GenerateResponse>* Generate(
      grpc::CallbackServerContext* context, const v1::GenerateRequest* request) override;
  grpc::ServerUnaryReactor* Stop(grpc::CallbackServerContext* context,
                                 const v1::StopRequest* request,
                                 v1::StopResponse* response) override;
  grpc::ServerUnaryReactor* Describe(grpc::CallbackServerContext* context,
                                     const v1::DescribeRequest* request,
                                     v1::DescribeResponse* response) override;
  grpc::ServerUnaryReactor* Load(grpc::CallbackServerContext* context,
                                 const v1::LoadRequest* request,
                                 v1::LoadResponse* response) override;
  grpc::ServerUnaryReactor* Metrics(grpc::CallbackServerContext* context,
                                    const v1::MetricsRequest* request,
                                    v1::MetricsResponse* response) override;

 private:
  absl::Status Availability() const;
  // Runs `answer` if the worker can serve, and ends the call.
  grpc::ServerUnaryReactor* Reply(grpc::CallbackServerContext* context,
                                  absl::FunctionRef<void()> answer) const;

  const Options options_;
  const std::string instance_id_;
  std::atomic<WorkerPhase> phase_ = WorkerPhase::kLoading;
  // Null while loading. The engine ends first, since its observers use the others.
  std::unique_ptr<WorkerMetrics> metrics_;
  std::unique_ptr<OpenCalls> open_calls_;
  std::unique_ptr<GrammarCompiler> grammars_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace sluice
