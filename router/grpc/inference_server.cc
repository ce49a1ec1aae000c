#include "router/grpc/inference_server.h"

#include <grpc/grpc.h>
#include <grpc/support/time.h>
#include <grpcpp/health_check_service_interface.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <utility>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "net/acceptor.h"
#include "proto/transport.h"
#include "router/grpc/calls.h"
#include "router/request_context.h"
#include "sluice/v1/inference.grpc.pb.h"

namespace sluice {
namespace {

using Context = grpc::CallbackServerContext;
using Bytes = grpc::ByteBuffer;
using Inference = v1::Inference;
using RawService =
    Inference::WithRawCallbackMethod_Chat<Inference::WithRawCallbackMethod_ChatStream<
        Inference::WithRawCallbackMethod_Complete<Inference::WithRawCallbackMethod_CompleteStream<
            Inference::WithRawCallbackMethod_Tokenize<Inference::WithRawCallbackMethod_Detokenize<
                Inference::WithRawCallbackMethod_ListModels<Inference::Service>>>>>>>;

constexpr std::chrono::milliseconds kStopGrace{500};

// Not from deadline(), which overflows on the centuries that some clients send for "never".
RequestContext RequestContextOf(const Context& call) {
  RequestContext context =
      MakeRequestContext(MetadataValue(call, "x-request-id"), MetadataValue(call, "traceparent"));
  const gpr_timespec left = gpr_convert_clock_type(call.raw_deadline(), GPR_TIMESPAN);
  if (left.tv_sec >= kLongestTimeout.count()) return context;
  context.deadline = std::chrono::steady_clock::now();
  if (left.tv_sec >= 0) {
    *context.deadline += std::chrono::seconds(left.tv_sec) + std::chrono::nanoseconds(left.tv_nsec);
  }
  return context;
}

class InferenceService : public RawService {
 public:
  InferenceService(sluice::Service& service, const ApiKeys& keys, SlowReaders& slow_readers,
                   RequestBudget& budget)
      : service_(service), keys_(keys), slow_readers_(slow_readers), budget_(budget) {}

  int open_calls() const { return open_calls_; }

  grpc::ServerUnaryReactor* Chat(Context* context, const Bytes* request, Bytes* response) override {
    return Generate<v1::ChatRequest, UnaryCall<v1::ChatResponse>>(Endpoint::kChat, *context,
                                                                  *request, response);
  }

  grpc::ServerWriteReactor<Bytes>* ChatStream(Context* context, const Bytes* request) override {
    return Generate<v1::ChatRequest, StreamCall<v1::ChatStreamResponse>>(Endpoint::kChat, *context,
                                                                         *request);
  }

  grpc::ServerUnaryReactor* Complete(Context* context, const Bytes* request,
                                     Bytes* response) override {
    return Generate<v1::CompleteRequest, UnaryCall<v1::CompleteResponse>>(
        Endpoint::kCompletion, *context, *request, response);
  }

  grpc::ServerWriteReactor<Bytes>* CompleteStream(Context* context, const Bytes* request) override {
    return Generate<v1::CompleteRequest, StreamCall<v1::CompleteStreamResponse>>(
        Endpoint::kCompletion, *context, *request);
  }

  grpc::ServerUnaryReactor* Tokenize(Context* context, const Bytes* request,
                                     Bytes* response) override {
    return AnswerOnTextThread(*context, *request, *response, &InferenceService::AnswerTokenize);
  }

  grpc::ServerUnaryReactor* Detokenize(Context* context, const Bytes* request,
                                       Bytes* response) override {
    return AnswerOnTextThread(*context, *request, *response, &InferenceService::AnswerDetokenize);
  }

  grpc::ServerUnaryReactor* ListModels(Context* context, const Bytes* request,
                                       Bytes* response) override {
    return AnswerOnTextThread(*context, *request, *response, &InferenceService::AnswerListModels);
  }

 private:
  struct Admission {
    absl::Status status;
    std::shared_ptr<RequestBudget::Share> share;
  };

  absl::Status AnswerTokenize(const v1::TokenizeRequest& request,
                              v1::TokenizeResponse& response) const {
    ASSIGN_OR_RETURN(PromptRequest input, FromProto(request));
    ASSIGN_OR_RETURN(const auto prompt, service_.validator().Tokenize(std::move(input)));
    response.mutable_token_ids()->Add(prompt.ids.begin(), prompt.ids.end());
    response.set_max_model_len(prompt.model->max_model_len);
    return absl::OkStatus();
  }

  absl::Status AnswerDetokenize(const v1::DetokenizeRequest& request,
                                v1::DetokenizeResponse& response) const {
    const auto& ids = request.token_ids();
    ASSIGN_OR_RETURN(*response.mutable_text(),
                     service_.validator().Detokenize({request.model(), {ids.begin(), ids.end()}}));
    return absl::OkStatus();
  }

  absl::Status AnswerListModels(const v1::ListModelsRequest& /*request*/,
                                v1::ListModelsResponse& response) const {
    for (const auto& [name, max_model_len] : service_.catalog().List()) {
      v1::Model& model = *response.add_models();
      model.set_id(name);
      model.set_max_model_len(max_model_len);
    }
    return absl::OkStatus();
  }

  Admission Admit(const Context& context, const Bytes& request) const {
    Admission admission = {keys_.Authorize(MetadataValue(context, "authorization")),
                           std::make_shared<RequestBudget::Share>(budget_)};
    if (admission.status.ok()) admission.status = admission.share->GrowTo(request.Length());
    return admission;
  }

  // A refusal goes through the service too, which counts and logs it.
  template <typename Request, typename Call, typename... Arguments>
  Call* Generate(Endpoint endpoint, Context& context, const Bytes& request,
                 Arguments... arguments) {
    const Admission admission = Admit(context, request);
    // It shares the bytes, since a cancelled call may end before they have been read.
    auto parse = [admission, request]() -> absl::StatusOr<GenerationRequest> {
      RETURN_IF_ERROR(admission.status);
      Request message;
      RETURN_IF_ERROR(ParseRequest(request, message));
      ASSIGN_OR_RETURN(GenerationRequest parsed, FromProto(message));
      parsed.stream = Call::kStreams;
      return parsed;
    };
    RequestContext request_context = RequestContextOf(context);
    const auto call = std::make_shared<Call>(
        CallOrigin{context, request_context.id, open_calls_, admission.share}, arguments...);
    if constexpr (Call::kStreams) slow_readers_.Watch(call);
    call->Attach(call, service_.Generate(Protocol::kGrpc, endpoint, std::move(parse), call,
                                         std::move(request_context)));
    return call.get();
  }

  template <typename Request, typename Response>
  grpc::ServerUnaryReactor* AnswerOnTextThread(
      Context& context, const Bytes& request, Bytes& response,
      absl::Status (InferenceService::*answer)(const Request&, Response&) const) {
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    const auto finish = [reactor](const absl::Status& status) {
      reactor->Finish(ToClientStatus(status));
    };
    const Admission admission = Admit(context, request);
    if (!admission.status.ok()) {
      finish(admission.status);
      return reactor;
    }
    const auto task = [this, share = admission.share, &request, &response, answer, finish] {
      Request message;
      RETURN_IF_ERROR(ParseRequest(request, message));
      Response reply;
      RETURN_IF_ERROR((this->*answer)(message, reply));
      ASSIGN_OR_RETURN(response, SerializeReply(reply));
      finish(absl::OkStatus());
      return absl::OkStatus();
    };
    service_.RunOnTextThread(task, finish);
    return reactor;
  }

  sluice::Service& service_;
  const ApiKeys& keys_;
  SlowReaders& slow_readers_;
  RequestBudget& budget_;
  std::atomic<int> open_calls_ = 0;
};

class Listener : public InferenceServer {
 public:
  Listener(Service& service, const ApiKeys& keys, SlowReaders& slow_readers, RequestBudget& budget)
      : service_(service, keys, slow_readers, budget) {}

  // What outlasts the grace is a client that watches our health, or one that does not read.
  ~Listener() override {
    if (grpc_.server == nullptr) return;
    Listener::SendClientsAway();
    if (shutdown_.wait_for(kStopGrace) == std::future_status::timeout) {
      grpc_server_cancel_all_calls(grpc_.server->c_server());
    }
    shutdown_.wait();
    accepting_.Join();
  }

  absl::Status Start(const Options& options) {
    const GrpcServerOptions settings = {
        .tls = options.tls,
        .max_request_bytes = kMaxRequestBytes,
        .max_connection_age = options.max_connection_age,
        .idle_timeout = options.idle_timeout,
        .max_calls_per_connection = options.max_concurrent_requests + kMaxFurtherGrpcCalls,
        // The requests that we hold, and those that are still arriving.
        .max_buffered_bytes = 4 * kMaxRequestBytesInAll};
    ASSIGN_OR_RETURN(
        grpc_, StartGrpcServerWithoutPort(service_, Inference::service_full_name(), settings));
    absl::Status status;
    accepting_.Call([&] {
      // As with gRPC's own listener, every interface includes those of IPv6, where there is any.
      if (options.host == "0.0.0.0" && Accept("::", options.port).ok()) return;
      status = Accept(options.host, options.port);
    });
    return status;
  }

  int port() const override { return acceptor_->port(); }

  void SetServing(bool serving) override {
    grpc_.server->GetHealthCheckService()->SetServingStatus(serving);
  }

  void FailHealth() override { grpc_.server->GetHealthCheckService()->Shutdown(); }

  void SendClientsAway() override {
    if (shutdown_.valid()) return;
    if (acceptor_ != nullptr) accepting_.Call([this] { acceptor_->Close(); });
    shutdown_ = std::async(std::launch::async, [this] { grpc_.server->Shutdown(); });
  }

  bool answering() const override { return service_.open_calls() > 0; }

 private:
  absl::Status Accept(const std::string& host, int port) {
    const auto adopt = [this](int socket, bool surplus) {
      surplus ? void(close(socket)) : grpc_.adopt(socket);
    };
    ASSIGN_OR_RETURN(acceptor_, Acceptor::Listen({host, port, "gRPC", "--host", "--grpc-port"},
                                                 accepting_, adopt));
    return absl::OkStatus();
  }

  InferenceService service_;
  GrpcServer grpc_;
  EventLoop accepting_{1};
  std::unique_ptr<Acceptor> acceptor_;
  std::future<void> shutdown_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<InferenceServer>> InferenceServer::Listen(const Options& options,
                                                                         Service& service,
                                                                         const ApiKeys& keys,
                                                                         SlowReaders& slow_readers,
                                                                         RequestBudget& budget) {
  auto listener = std::make_unique<Listener>(service, keys, slow_readers, budget);
  RETURN_IF_ERROR(listener->Start(options));
  return listener;
}

}  // namespace sluice
