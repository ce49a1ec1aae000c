#include "worker/lifecycle.h"

#include <malloc.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "engine/base/limits.h"
#include "engine/base/log.h"
#include "engine/base/signals.h"
#include "engine/device.h"
#include "proto/exposure.h"
#include "proto/transport.h"
#include "worker/probes.h"
#include "worker/service.h"

namespace sluice {
namespace {

// For the calls' last messages to reach the routers before the process ends.
constexpr std::chrono::seconds kFarewell(1);

// For a load that has failed to free its devices and report in the usual way.
constexpr std::chrono::seconds kUnwinding(10);

constexpr std::chrono::seconds kLull(1);

void Print(const std::string& line) { std::cout << line + '\n' << std::flush; }

void StartHeartbeat() {
  std::thread([] {
    for (;; std::this_thread::sleep_for(kWorkerHeartbeat)) Print("");
  }).detach();
}

void ExitIfStuckAfter(std::string_view cause) {
  std::thread([cause = std::string(cause)] {
    std::this_thread::sleep_for(kUnwinding);
    LogError("Exiting without freeing the devices, since ", cause);
    std::_Exit(1);
  }).detach();
}

absl::StatusOr<LoadedModel> FetchAndLoad(ReplicaOptions options) {
  options.engine.on_rank_failure = ExitIfStuckAfter;
  RETURN_IF_ERROR(SettleDevice(options.engine).status());
  ASSIGN_OR_RETURN(const std::filesystem::path path, FetchModel(options));
  ASSIGN_OR_RETURN(LoadedModel model, LoadAndSummarize(path, options));
  malloc_trim(0);  // Checking the tokenizer leaves tens of megabytes free on the heap.
  return model;
}

// The process ends without unwinding, so that it waits for neither a load nor a step that is stuck.
// Nothing is lost: a download resumes, and the engine stores nothing.
class Lifecycle {
 public:
  explicit Lifecycle(const WorkerOptions& options)
      : options_(options),
        // Under `sluice serve` the router's line for each request is in the same log.
        service_({.model_names = options.replica.served_model_names,
                  .max_queued_requests = options.replica.max_queued_requests,
                  .call_log_level = options.supervised ? LogLevel::kDebug : LogLevel::kInfo,
                  .metrics_prefix = options.replica.metrics_prefix}) {}

  absl::Status Listen() {
    ASSIGN_OR_RETURN(const Tls tls, LoadServerTls(options_.tls));
    ASSIGN_OR_RETURN(grpc_, StartGrpcServer(options_.host, options_.grpc_port, service_,
                                            v1::Worker::service_full_name(), {.tls = tls}));
    ASSIGN_OR_RETURN(http_, HttpServer::Listen({options_.host, options_.port, kHttpIdleTimeout},
                                               http_loop_, routes_));
    if (const auto warning = WorkerExposureWarning(options_.host, tls)) LogWarning(*warning);
    addresses_ =
        Message(tls.enabled ? "grpcs://" : "grpc://", JoinHostPort(options_.host, grpc_.port),
                " http://", JoinHostPort(options_.host, http_->port()));
    return absl::OkStatus();
  }

  [[noreturn]] void Run() {
    std::thread([this] {
      Load();
      TrimHeapInLulls();
    }).detach();
    if (WaitForSignal({SIGINT, SIGTERM}) == SIGTERM && service_.BeginDrain()) {
      std::thread([this] { Drain(); }).detach();
      WaitForSignal({SIGINT, SIGTERM});
    }
    Exit();
  }

 private:
  grpc::HealthCheckServiceInterface& health() { return *grpc_.server->GetHealthCheckService(); }

  void Load() {
    absl::StatusOr<LoadedModel> model = FetchAndLoad(options_.replica);
    if (!model.ok()) std::_Exit(ExitCode(model.status()));
    service_.Serve(*std::move(model), [this](const absl::Status& cause) { Fail(cause); });
    health().SetServingStatus(true);  // Does nothing after Shutdown.
    Print(Message(kWorkerReadyPrefix, addresses_));
  }

  // Left alone, malloc keeps the memory of the busiest moment for good.
  [[noreturn]] void TrimHeapInLulls() {
    for (;;) {
      service_.WaitForLull(kLull);
      malloc_trim(0);
    }
  }

  void Drain() {
    health().Shutdown();
    const std::chrono::duration<double> timeout(options_.drain_timeout);
    service_.FinishDrain(std::chrono::steady_clock::now() +
                         std::chrono::round<std::chrono::milliseconds>(timeout - kFarewell));
    Leave();
  }

  void Fail(const absl::Status& cause) {
    health().Shutdown();
    LogError("Exiting, since ", cause.message());
    std::thread([this] { Leave(); }).detach();  // The engine's thread has more to do.
  }

  // Shutdown waits for every reader, and some never read.
  [[noreturn]] void Leave() {
    std::thread([this] {
      grpc_.server->Shutdown();
      Exit();
    }).detach();
    std::this_thread::sleep_for(kFarewell);
    Exit();
  }

  [[noreturn]] void Exit() { std::_Exit(service_.phase() == WorkerPhase::kFailed ? 1 : 0); }

  const WorkerOptions& options_;
  WorkerService service_;
  ProbeRoutes routes_{service_};
  EventLoop http_loop_{1};
  GrpcServer grpc_;
  std::unique_ptr<HttpServer> http_;
  std::string addresses_;
};

}  // namespace

absl::Status RunWorker(WorkerOptions options) {
  ReplicaOptions& replica = options.replica;
  if (replica.served_model_names.empty()) replica.served_model_names = {replica.model};
  RaiseDescriptorLimit();
  Lifecycle lifecycle(options);
  RETURN_IF_ERROR(lifecycle.Listen());
  if (options.supervised) StartHeartbeat();
  lifecycle.Run();
}

}  // namespace sluice
