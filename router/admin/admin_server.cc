#include "router/admin/admin_server.h"

#include <grpcpp/health_check_service_interface.h>

#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/check.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/text/utf8.h"
#include "proto/transport.h"
#include "router/grpc/call_metadata.h"
#include "sluice/v1/admin.grpc.pb.h"

namespace sluice {
namespace {

using Context = grpc::CallbackServerContext;

void Fill(const ReplicaView& worker, v1::WorkerStatus& status) {
  v1::WorkerState state{};
  SLUICE_CHECK(
      v1::WorkerState_Parse("WORKER_STATE_" + absl::AsciiStrToUpper(NameOf(worker.state)), &state));
  status.set_replica(worker.number);
  status.set_address(worker.address);
  status.set_state(state);
  status.set_cordoned(worker.cordoned);
  status.set_problem(RepairUtf8(worker.problem));
  status.set_open_sequences(worker.open_sequences);
  status.set_sequences_sent(worker.sequences_sent);
  status.set_sequences(worker.sequences);
  status.set_queued_tokens(worker.queued_tokens);
  status.set_kv_cache_usage(static_cast<float>(worker.kv_cache_usage));
  if (worker.model == nullptr) return;
  for (const std::string& name : worker.model->names) status.add_models(name);
  status.set_weights_fingerprint(worker.model->weights_fingerprint);
  status.set_numerics_fingerprint(worker.model->numerics_fingerprint);
}

class AdminService : public AdminServer, public v1::Admin::CallbackService {
 public:
  AdminService(EventLoop& loop, WorkerPool& pool, const ApiKeys& keys)
      : loop_(loop), pool_(pool), keys_(keys) {}

  ~AdminService() override {
    if (grpc_.server) grpc_.server->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Start(const Options& options) {
    const GrpcServerOptions settings = {.tls = options.tls,
                                        .max_request_bytes = kMaxHeaderBytes,
                                        .host_flag = "--admin-host",
                                        .port_flag = "--admin-grpc-port"};
    ASSIGN_OR_RETURN(grpc_, StartGrpcServer(options.host, options.port, *this,
                                            v1::Admin::service_full_name(), settings));
    grpc_.server->GetHealthCheckService()->SetServingStatus(true);
    return absl::OkStatus();
  }

  int port() const override { return grpc_.port; }

  grpc::ServerUnaryReactor* ListWorkers(Context* context, const v1::ListWorkersRequest*,
                                        v1::ListWorkersResponse* response) override {
    return AnswerOnLoop(*context, [this, response] {
      for (const ReplicaView& worker : pool_.View()) Fill(worker, *response->add_workers());
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* CordonWorker(Context* context, const v1::CordonWorkerRequest* request,
                                         v1::CordonWorkerResponse* response) override {
    return Cordon(*context, request->worker(), true, *response->mutable_worker());
  }

  grpc::ServerUnaryReactor* UncordonWorker(Context* context,
                                           const v1::UncordonWorkerRequest* request,
                                           v1::UncordonWorkerResponse* response) override {
    return Cordon(*context, request->worker(), false, *response->mutable_worker());
  }

 private:
  grpc::ServerUnaryReactor* Cordon(Context& context, const std::string& worker, bool cordoned,
                                   v1::WorkerStatus& status) {
    return AnswerOnLoop(context, [this, worker, cordoned, &status] {
      ASSIGN_OR_RETURN(const ReplicaView view, pool_.Cordon(worker, cordoned));
      Fill(view, status);
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* AnswerOnLoop(Context& context, std::function<absl::Status()> task) {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    loop_.Post([reactor, authorized = keys_.Authorize(MetadataValue(context, "authorization")),
                task = std::move(task)] {
      reactor->Finish(ToClientStatus(authorized.ok() ? task() : authorized));
    });
    return reactor;
  }

  EventLoop& loop_;
  WorkerPool& pool_;
  const ApiKeys& keys_;
  GrpcServer grpc_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<AdminServer>> AdminServer::Listen(const Options& options,
                                                                 EventLoop& loop, WorkerPool& pool,
                                                                 const ApiKeys& keys) {
  auto service = std::make_unique<AdminService>(loop, pool, keys);
  RETURN_IF_ERROR(service->Start(options));
  return service;
}

}  // namespace sluice
