#include "router/grpc/inference_server.h"

#include <grpc/grpc.h>
#include <grpcpp/health_check_service_interface.h>

#include <atomic>
#include <future>
#include <utility>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "proto/transport.h"
#include "router/grpc/calls.h"
#include "router/request_context.h"
#include "sluice/v1/inference.grpc.pb.h"

namespace sluice {
namespace {

using Context = grpc::CallbackServerContext;

constexpr std::chrono::milliseconds kStopGrace{500};

RequestContext RequestContextOf(const Context& call) {
  RequestContext context =
      MakeRequestContext(MetadataValue(call, "x-request-id"), MetadataValue(call, "traceparent"));
  const auto left = call.deadline() - std::chrono::system_clock::now();
  if (left <= kLongestTimeout) context.deadline = std::chrono::steady_clock::now() + left;
  return context;
}

class InferenceService : public v1::Inference::CallbackService {
 public:
  InferenceService(sluice::Service& service, const ApiKeys& keys, SlowReaders& slow_readers)
      : service_(service), keys_(keys), slow_readers_(slow_readers) {}

  int open_calls() const { return open_calls_; }

  grpc::ServerUnaryReactor* Chat(Context* context, const v1::ChatRequest* request,
                                 v1::ChatResponse* response) override {
    return Generate<UnaryCall<v1::ChatResponse>>(Endpoint::kChat, *context, *request, response);
  }

  grpc::ServerWriteReactor<v1::ChatStreamResponse>* ChatStream(
      Context* context, const v1::ChatRequest* request) override {
    return Generate<StreamCall<v1::ChatStreamResponse>>(Endpoint::kChat, *context, *request);
  }

  grpc::ServerUnaryReactor* Complete(Context* context, const v1::CompleteRequest* request,
                                     v1::CompleteResponse* response) override {
    return Generate<UnaryCall<v1::CompleteResponse>>(Endpoint::kCompletion, *context, *request,
                                                     response);
  }

  grpc::ServerWriteReactor<v1::CompleteStreamResponse>* CompleteStream(
      Context* context, const v1::CompleteRequest* request) override {
    return Generate<StreamCall<v1::CompleteStreamResponse>>(Endpoint::kCompletion, *context,
                                                            *request);
  }

  grpc::ServerUnaryReactor* Tokenize(Context* context, const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override {
    return AnswerOnTextThread(*context, [this, request, response] {
      ASSIGN_OR_RETURN(PromptRequest input, FromProto(*request));
      ASSIGN_OR_RETURN(const auto prompt, service_.validator().Tokenize(std::move(input)));
      response->mutable_token_ids()->Add(prompt.ids.begin(), prompt.ids.end());
      response->set_max_model_len(prompt.model->max_model_len);
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* Detokenize(Context* context, const v1::DetokenizeRequest* request,
                                       v1::DetokenizeResponse* response) override {
    return AnswerOnTextThread(*context, [this, request, response] {
      const auto& ids = request->token_ids();
      ASSIGN_OR_RETURN(
          *response->mutable_text(),
          service_.validator().Detokenize({request->model(), {ids.begin(), ids.end()}}));
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* ListModels(Context* context, const v1::ListModelsRequest*,
                                       v1::ListModelsResponse* response) override {
    return AnswerOnTextThread(*context, [this, response] {
      for (const auto& [name, max_model_len] : service_.catalog().List()) {
        v1::Model& model = *response->add_models();
        model.set_id(name);
        model.set_max_model_len(max_model_len);
      }
      return absl::OkStatus();
    });
  }

 private:
  absl::Status Authorize(const Context& context) const {
    return keys_.Authorize(MetadataValue(context, "authorization"));
  }

  // The request is copied, since a cancelled call may end before it has been read.
  template <typename Call, typename Request, typename... Arguments>
  Call* Generate(Endpoint endpoint, Context& context, const Request& request,
                 Arguments... arguments) {
    auto parse = [authorized = Authorize(context), request]() -> absl::StatusOr<GenerationRequest> {
      RETURN_IF_ERROR(authorized);
      ASSIGN_OR_RETURN(GenerationRequest parsed, FromProto(request));
      parsed.stream = Call::kStreams;
      return parsed;
    };
    RequestContext request_context = RequestContextOf(context);
    const auto call =
        std::make_shared<Call>(CallOrigin{context, request_context.id, open_calls_}, arguments...);
    if constexpr (Call::kStreams) slow_readers_.Watch(call);
    call->Attach(call, service_.Generate(Protocol::kGrpc, endpoint, std::move(parse), call,
                                         std::move(request_context)));
    return call.get();
  }

  grpc::ServerUnaryReactor* AnswerOnTextThread(Context& context,
                                               std::function<absl::Status()> task) {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    service_.RunOnTextThread([reactor, authorized = Authorize(context), task = std::move(task)] {
      reactor->Finish(ToClientStatus(authorized.ok() ? task() : authorized));
    });
    return reactor;
  }

  sluice::Service& service_;
  const ApiKeys& keys_;
  SlowReaders& slow_readers_;
  std::atomic<int> open_calls_ = 0;
};

class Listener : public InferenceServer {
 public:
  Listener(Service& service, const ApiKeys& keys, SlowReaders& slow_readers)
      : service_(service, keys, slow_readers) {}

  // What outlasts the grace is a client that watches our health, or one that does not read.
  ~Listener() override {
    if (grpc_.server == nullptr) return;
    Listener::SendClientsAway();
    if (shutdown_.wait_for(kStopGrace) == std::future_status::timeout) {
      grpc_server_cancel_all_calls(grpc_.server->c_server());
    }
    shutdown_.wait();
  }

  absl::Status Start(const Options& options) {
    const GrpcServerOptions settings = {.tls = options.tls,
                                        .max_request_bytes = kMaxRequestBytes,
                                        .max_connection_age = options.max_connection_age};
    ASSIGN_OR_RETURN(grpc_, StartGrpcServer(options.host, options.port, service_,
                                            v1::Inference::service_full_name(), settings));
    return absl::OkStatus();
  }

  int port() const override { return grpc_.port; }

  void SetServing(bool serving) override {
    grpc_.server->GetHealthCheckService()->SetServingStatus(serving);
  }

  void FailHealth() override { grpc_.server->GetHealthCheckService()->Shutdown(); }

  void SendClientsAway() override {
    if (shutdown_.valid()) return;
    shutdown_ = std::async(std::launch::async, [this] { grpc_.server->Shutdown(); });
  }

  bool answering() const override { return service_.open_calls() > 0; }

 private:
  InferenceService service_;
  GrpcServer grpc_;
  std::future<void> shutdown_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<InferenceServer>> InferenceServer::Listen(
    const Options& options, Service& service, const ApiKeys& keys, SlowReaders& slow_readers) {
  auto listener = std::make_unique<Listener>(service, keys, slow_readers);
  RETURN_IF_ERROR(listener->Start(options));
  return listener;
}

}  // namespace sluice
