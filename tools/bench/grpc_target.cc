#include <google/protobuf/util/json_util.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <unordered_map>
#include <utility>

#include "engine/base/status.h"
#include "proto/transport.h"
#include "sluice/v1/inference.grpc.pb.h"
#include "tools/bench/target.h"
#include "tools/client/replies.h"

namespace sluice::bench {
namespace {

std::chrono::system_clock::time_point DeadlineIn(Seconds time) {
  return std::chrono::system_clock::now() + std::chrono::ceil<std::chrono::microseconds>(time);
}

void Prepare(grpc::ClientContext& context, const TargetOptions& options) {
  context.set_deadline(DeadlineIn(options.timeout));
  if (!options.api_key.empty()) context.AddMetadata("authorization", "Bearer " + options.api_key);
}

std::string Describe(const grpc::Status& status) {
  return Message("gRPC ", FromGrpcStatus(status).ToString());
}

// A call with one operation pending at a time, whose tag is the call itself.
class Call {
 public:
  virtual ~Call() = default;

  // Takes the pending operation's result and starts the next. False once the call is over.
  virtual bool Advance(bool succeeded) = 0;
};

template <typename Response>
class StreamingCall : public Call {
 public:
  // `open` makes the call's reader from its context.
  StreamingCall(const TargetOptions& options, Record& record, const auto& open) : record_(record) {
    Prepare(context_, options);
    reader_ = open(&context_);
    reader_->StartCall(tag());
  }

  bool Advance(bool succeeded) override {
    if (pending_ == Operation::kFinish) {
      RecordEnd();
      return false;
    }
    if (!succeeded) {
      pending_ = Operation::kFinish;
      reader_->Finish(&status_, tag());
      return true;
    }
    if (pending_ == Operation::kRead) RecordResponse();
    pending_ = Operation::kRead;
    reader_->Read(&response_, tag());
    return true;
  }

 private:
  enum class Operation { kStart, kRead, kFinish };

  Call* tag() { return this; }

  void RecordResponse() {
    for (const v1::Choice& choice : response_.choices()) {
      const bool is_last = choice.finish_reason() != v1::FINISH_REASON_UNSPECIFIED;
      if (!is_last || !choice.text().empty()) record_.chunks.push_back(Clock::now());
      finished_ |= is_last;
    }
    if (response_.has_usage()) {
      const v1::Usage& usage = response_.usage();
      record_.usage = {usage.prompt_tokens(), usage.completion_tokens(), usage.cached_tokens()};
    }
  }

  void RecordEnd() {
    record_.end = Clock::now();
    if (!status_.ok()) {
      record_.error = Describe(status_);
    } else if (!finished_) {
      record_.error = kUnfinishedStream;
    }
  }

  Record& record_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReader<Response>> reader_;
  Operation pending_ = Operation::kStart;
  Response response_;
  grpc::Status status_;
  bool finished_ = false;
};

class GrpcTarget : public Target {
 public:
  GrpcTarget(TargetOptions options, v1::GenerationOptions generation,
             std::unique_ptr<v1::Inference::Stub> stub)
      : options_(std::move(options)), generation_(std::move(generation)), stub_(std::move(stub)) {}

  const std::string& model() const override { return options_.model; }

  void Start(int index, Record& record) override {
    std::unique_ptr<Call> call =
        options_.chat ? StartChat(index, record) : StartCompletion(index, record);
    Call* tag = call.get();
    running_[tag] = std::move(call);
  }

  int Poll(Seconds patience) override {
    void* tag = nullptr;
    bool succeeded = false;
    if (queue_.AsyncNext(&tag, &succeeded, DeadlineIn(patience)) != queue_.GOT_EVENT) return 0;
    auto* call = static_cast<Call*>(tag);
    if (call->Advance(succeeded)) return 0;
    running_.erase(call);
    return 1;
  }

 private:
  template <typename Request>
  Request NewRequest() const {
    Request request;
    request.set_model(options_.model);
    *request.mutable_options() = generation_;
    return request;
  }

  std::unique_ptr<Call> StartChat(int index, Record& record) {
    auto request = NewRequest<v1::ChatRequest>();
    v1::ChatMessage& message = *request.add_messages();
    message.set_role("user");
    message.set_content(options_.workload.WordPrompt(index));
    return std::make_unique<StreamingCall<v1::ChatStreamResponse>>(
        options_, record, [&](grpc::ClientContext* context) {
          return stub_->PrepareAsyncChatStream(context, request, &queue_);
        });
  }

  std::unique_ptr<Call> StartCompletion(int index, Record& record) {
    auto request = NewRequest<v1::CompleteRequest>();
    const std::vector<TokenId> ids = options_.workload.TokenPrompt(index);
    request.add_prompts()->mutable_token_ids()->Add(ids.begin(), ids.end());
    return std::make_unique<StreamingCall<v1::CompleteStreamResponse>>(
        options_, record, [&](grpc::ClientContext* context) {
          return stub_->PrepareAsyncCompleteStream(context, request, &queue_);
        });
  }

  TargetOptions options_;
  v1::GenerationOptions generation_;
  std::unique_ptr<v1::Inference::Stub> stub_;
  grpc::CompletionQueue queue_;
  std::unordered_map<Call*, std::unique_ptr<Call>> running_;
};

absl::StatusOr<std::string> AskForModel(v1::Inference::Stub& stub, const TargetOptions& options) {
  grpc::ClientContext context;
  Prepare(context, options);
  v1::ListModelsResponse response;
  const grpc::Status status = stub.ListModels(&context, {}, &response);
  if (status.ok() && response.models_size() > 0) return response.models(0).id();
  return absl::UnavailableError("cannot get a model's name from ListModels: " +
                                (status.ok() ? "it lists no model" : Describe(status)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> ConnectGrpc(const TargetOptions& options) {
  v1::GenerationOptions generation;
  const auto parsed = google::protobuf::util::JsonStringToMessage(options.fields, &generation);
  if (!parsed.ok()) {
    return InvalidArgument("--extra-body does not fit GenerationOptions: ", parsed.message());
  }
  std::string address = options.url.substr(options.url.find("//") + 2);
  while (address.ends_with('/')) address.pop_back();
  auto stub = v1::Inference::NewStub(OpenGrpcChannel(address, options.tls));
  TargetOptions resolved = options;
  if (resolved.model.empty()) {
    ASSIGN_OR_RETURN(resolved.model, AskForModel(*stub, options));
  }
  return std::make_unique<GrpcTarget>(std::move(resolved), std::move(generation), std::move(stub));
}

}  // namespace sluice::bench
