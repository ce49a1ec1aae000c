#include "router/pool/grpc_worker_client.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "proto/transport.h"
#include "router/inbox.h"
#include "sluice/v1/worker.grpc.pb.h"

namespace sluice {
namespace {

constexpr std::chrono::seconds kDescribeTimeout{30};  // The reply may hold a large tokenizer.
constexpr std::chrono::seconds kControlTimeout{5};
constexpr std::chrono::seconds kMetricsTimeout{2};  // Well within a scrape's own timeout.

// Far above what any worker reports, and far from where sums overflow.
constexpr int64_t kMostSequences = 1 << 28;
constexpr int64_t kMostQueuedTokens = int64_t{1} << 56;
constexpr float kMostSeconds = 1e9;

// A worker's figure, brought within [0, most]. NaN gives 0.
template <typename Number>
Number Plausible(Number figure, Number most) {
  return figure > 0 ? std::min(figure, most) : 0;
}

void Fill(const Grammar& grammar, v1::Grammar& message) {
  message.set_kind(static_cast<v1::Grammar::Kind>(grammar.kind));
  message.set_text(grammar.text);
  message.set_token(grammar.token);
  for (const Grammar& part : grammar.parts) Fill(part, *message.add_parts());
}

v1::GenerateRequest ToProto(const SequenceSpec& spec) {
  v1::GenerateRequest request;
  request.mutable_prompt_ids()->Add(spec.prompt_ids.begin(), spec.prompt_ids.end());
  request.mutable_output_ids()->Add(spec.output_ids.begin(), spec.output_ids.end());
  request.mutable_stop_token_ids()->Add(spec.stop_token_ids.begin(), spec.stop_token_ids.end());
  request.set_max_tokens(spec.max_tokens);
  request.set_min_tokens(spec.min_tokens);
  request.set_ignore_eos(spec.ignore_eos);
  if (spec.logprobs) request.set_logprobs(*spec.logprobs);
  if (spec.prompt_logprobs) request.set_prompt_logprobs(*spec.prompt_logprobs);
  request.set_priority(spec.priority);
  request.set_cache_salt(std::string(spec.cache_salt));
  request.set_request_id(std::string(spec.request_id));
  request.set_traceparent(std::string(spec.traceparent));
  request.set_weights_fingerprint(std::string(spec.weights_fingerprint));
  request.set_resumed(spec.resumed);
  if (spec.grammar != nullptr) Fill(*spec.grammar, *request.mutable_grammar());
  request.set_drops_first_space(spec.drops_first_space);

  v1::TokenSampling& sampling = *request.mutable_sampling();
  sampling.set_temperature(spec.sampling.temperature);
  sampling.set_top_k(spec.sampling.top_k);
  sampling.set_top_p(spec.sampling.top_p);
  sampling.set_min_p(spec.sampling.min_p);
  sampling.set_presence_penalty(spec.sampling.presence_penalty);
  sampling.set_frequency_penalty(spec.sampling.frequency_penalty);
  sampling.set_repetition_penalty(spec.sampling.repetition_penalty);
  for (const auto& [id, bias] : spec.sampling.logit_bias) {
    (*sampling.mutable_logit_bias())[id] = bias;
  }
  sampling.set_seed(spec.sampling.seed);
  sampling.set_choice(spec.sampling.choice);
  return request;
}

std::vector<ScoredToken> FromProto(
    const google::protobuf::RepeatedPtrField<v1::PositionScore>& scores) {
  std::vector<ScoredToken> tokens;
  tokens.reserve(scores.size());
  for (const v1::PositionScore& score : scores) {
    ScoredToken& token = tokens.emplace_back(ScoredToken{score.id(), score.logprob()});
    for (int i = 0; i < std::min(score.top_ids_size(), score.top_logprobs_size()); ++i) {
      token.top.push_back({score.top_ids(i), score.top_logprobs(i)});
    }
  }
  return tokens;
}

SequenceUpdate FromProto(const v1::GenerateResponse& response) {
  SequenceUpdate update = {.prompt_scores = FromProto(response.prompt_scores()),
                           .tokens = FromProto(response.tokens()),
                           .cached_tokens = std::max(response.cached_tokens(), 0),
                           .handed_over = response.handed_over()};
  if (response.has_times()) {
    const v1::SequenceTimes& times = response.times();
    update.times = {Plausible(times.queue_seconds(), kMostSeconds),
                    Plausible(times.prefill_seconds(), kMostSeconds),
                    Plausible(times.decode_seconds(), kMostSeconds)};
  }
  if (response.finish() == v1::GenerateResponse::FINISH_LENGTH) {
    update.finish = FinishReason::kLength;
  } else if (response.finish() != v1::GenerateResponse::FINISH_NONE) {
    update.finish = FinishReason::kStop;
  }
  return update;
}

void ApplyDefaults(const v1::SamplingDefaults& defaults, ServedModel& model) {
  SamplingParams& sampling = model.default_sampling;
  if (defaults.has_temperature()) sampling.temperature = defaults.temperature();
  if (defaults.has_top_k()) sampling.top_k = defaults.top_k();
  if (defaults.has_top_p()) sampling.top_p = defaults.top_p();
  if (defaults.has_min_p()) sampling.min_p = defaults.min_p();
  if (defaults.has_repetition_penalty()) {
    sampling.repetition_penalty = defaults.repetition_penalty();
  }
  if (defaults.has_max_tokens()) model.default_max_tokens = defaults.max_tokens();
}

absl::Status CheckDescription(const v1::DescribeResponse& response) {
  if (response.model_names().empty()) return absl::InternalError("the worker names no model");
  if (response.max_model_len() < 1 || response.max_model_len() > kMaxPositions ||
      response.vocab_size() < 1 || response.vocab_size() > kMaxVocabulary) {
    return absl::InternalError(Message("the worker claims a context of ", response.max_model_len(),
                                       " tokens and a vocabulary of ", response.vocab_size()));
  }
  // Labels and replies hold their first bytes, which must be text by themselves.
  if (!std::ranges::all_of(response.weights_fingerprint() + response.numerics_fingerprint(),
                           absl::ascii_isprint)) {
    return absl::InternalError("the worker's fingerprints are not printable ASCII");
  }
  return absl::OkStatus();
}

absl::StatusOr<WorkerDescription> FromProto(v1::DescribeResponse& response) {
  RETURN_IF_ERROR(CheckDescription(response));
  v1::TextAssets& text = *response.mutable_text();
  WorkerDescription description = {
      .instance_id = response.instance_id(),
      .model = {.names = {response.model_names().begin(), response.model_names().end()},
                .max_model_len = response.max_model_len(),
                .vocab_size = response.vocab_size(),
                .eos_token_ids = {response.eos_token_ids().begin(), response.eos_token_ids().end()},
                .weights_fingerprint = response.weights_fingerprint(),
                .numerics_fingerprint = response.numerics_fingerprint(),
                .text_fingerprint = response.text_fingerprint(),
                .enforces_grammars = response.enforces_grammars()},
      .files = {.tokenizer_json = std::move(*text.mutable_tokenizer_json()),
                .tokenizer_config_json = std::move(*text.mutable_tokenizer_config_json()),
                .chat_template = std::move(*text.mutable_chat_template())},
      .cache_tokens = response.cache_block_tokens() > 0 ? response.kv_cache_tokens() : 0};
  ApplyDefaults(response.defaults(), description.model);
  return description;
}

WorkerLoad FromProto(const v1::LoadResponse& response) {
  const int64_t sequences = int64_t{response.running()} + response.waiting();
  return {response.instance_id(), static_cast<int>(Plausible(sequences, kMostSequences)),
          Plausible(response.queued_tokens(), kMostQueuedTokens),
          Plausible(response.kv_cache_usage(), 1.0F), response.draining()};
}

std::string FromProto(const v1::MetricsResponse& response) { return response.text(); }

absl::Status FromProto(const v1::StopResponse&) { return absl::OkStatus(); }

// What a client and its open calls share.
struct Link {
  EventLoop& loop;
  std::unique_ptr<v1::Worker::Stub> stub;
  absl::flat_hash_set<grpc::ClientContext*> open_calls;
  int open_sequences = 0;
  std::shared_ptr<Inbox> updates = std::make_shared<Inbox>(loop);
};

// What every call holds while it is open. It is made and destroyed on the loop: gRPC cannot
// release a channel from the thread that runs the channel's callbacks.
struct OpenCall {
  explicit OpenCall(std::shared_ptr<Link> to) : link(std::move(to)) {
    link->open_calls.insert(&context);
  }
  ~OpenCall() { link->open_calls.erase(&context); }

  const std::shared_ptr<Link> link;
  const std::shared_ptr<void> keep_running = link->loop.KeepRunning();
  grpc::ClientContext context;
};

using AsyncStub = class v1::Worker::Stub::async;
template <typename Request, typename Response>
using UnaryMethod = void (AsyncStub::*)(grpc::ClientContext*, const Request*, Response*,
                                        std::function<void(grpc::Status)>);

template <typename Request, typename Response, typename Done>
void CallUnary(const std::shared_ptr<Link>& link, UnaryMethod<Request, Response> method,
               const Request& request, std::chrono::seconds timeout, Done done) {
  struct Unary {
    OpenCall call;
    Done done;
    Response response;
  };
  auto* unary = new Unary{OpenCall(link), std::move(done)};
  unary->call.context.set_deadline(std::chrono::system_clock::now() + timeout);
  const auto on_done = [unary](const grpc::Status& status) {
    unary->call.link->loop.Post([unary, status] {
      const std::unique_ptr<Unary> owned(unary);
      if (!status.ok()) return owned->done(FromGrpcStatus(status));
      owned->done(FromProto(owned->response));
    });
  };
  (link->stub->async()->*method)(&unary->call.context, &request, &unary->response, on_done);
}

// Hands each message of a Generate call to the loop, and reads the next only after that: if the
// loop falls behind, the worker joins tokens into fewer messages and nothing piles up here. It owns
// itself until the call is done, and counts as an open sequence for just that long.
class GenerateCall : public grpc::ClientReadReactor<v1::GenerateResponse> {
 public:
  static std::shared_ptr<GenerateCall> Start(const std::shared_ptr<Link>& link,
                                             const SequenceSpec& spec, SequenceListener& listener) {
    auto call = std::make_shared<GenerateCall>(link, listener);
    call->self_ = call;
    const v1::GenerateRequest request = ToProto(spec);
    if (spec.deadline) {
      const auto left = *spec.deadline - std::chrono::steady_clock::now();
      call->call_.context.set_deadline(std::chrono::system_clock::now() + left);
    }
    link->stub->async()->Generate(&call->call_.context, &request, call.get());
    call->StartRead(&call->response_);
    call->AddHold();  // For as long as the loop may start another read.
    call->StartCall();
    return call;
  }

  GenerateCall(const std::shared_ptr<Link>& link, SequenceListener& listener)
      : call_(link), listener_(&listener) {
    ++call_.link->open_sequences;
  }
  ~GenerateCall() override { --call_.link->open_sequences; }

  void Stop() {
    if (std::exchange(ending_, true)) return;
    v1::StopRequest request;
    request.set_sequence_id(sequence_id_);
    CallUnary(call_.link, &AsyncStub::Stop, request, kControlTimeout,
              [weak = std::weak_ptr(self_)](const absl::Status& status) {
                const auto self = weak.lock();
                if (self && !status.ok()) self->call_.context.TryCancel();
              });
  }

  void Abandon() {
    listener_ = nullptr;
    if (!ending_) call_.context.TryCancel();
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return RemoveHold();
    update_ = FromProto(response_);
    call_.link->updates->Post([this] { Deliver(); });
  }

  void Deliver() {
    if (response_.sequence_id() != 0) sequence_id_ = response_.sequence_id();
    if (update_.finish != FinishReason::kNone) ending_ = true;
    if (listener_ != nullptr) listener_->OnUpdate(std::move(update_));
    StartRead(&response_);
  }

  void OnDone(const grpc::Status& result) override {
    call_.link->loop.Post([this, status = FromGrpcStatus(result)] {
      const std::shared_ptr<GenerateCall> self = std::move(self_);
      if (std::exchange(ending_, true) || listener_ == nullptr) return;
      // We did not cancel, so a cancelled or unfinished call means that the worker is going away.
      const bool lost = status.ok() || absl::IsCancelled(status);
      listener_->OnFailure(lost ? absl::UnavailableError("the worker ended the call") : status);
    });
  }

  OpenCall call_;
  // These two belong to gRPC's threads while a read is pending.
  v1::GenerateResponse response_;
  SequenceUpdate update_;
  std::shared_ptr<GenerateCall> self_;
  SequenceListener* listener_;
  uint64_t sequence_id_ = 0;
  bool ending_ = false;  // The call ends without being cancelled.
};

class GrpcWorkerStream : public WorkerStream {
 public:
  explicit GrpcWorkerStream(std::shared_ptr<GenerateCall> call) : call_(std::move(call)) {}
  ~GrpcWorkerStream() override { call_->Abandon(); }

  void Stop() override { call_->Stop(); }

 private:
  const std::shared_ptr<GenerateCall> call_;
};

class GrpcWorkerClient : public WorkerClient {
 public:
  explicit GrpcWorkerClient(std::shared_ptr<Link> link) : link_(std::move(link)) {}

  std::unique_ptr<WorkerStream> Generate(const SequenceSpec& spec,
                                         SequenceListener& listener) override {
    return std::make_unique<GrpcWorkerStream>(GenerateCall::Start(link_, spec, listener));
  }

  void Describe(const std::vector<std::string>& known_text_fingerprints,
                Callback<WorkerDescription> done) override {
    v1::DescribeRequest request;
    for (const std::string& known : known_text_fingerprints) {
      request.add_known_text_fingerprints(known);
    }
    CallUnary(link_, &AsyncStub::Describe, request, kDescribeTimeout, std::move(done));
  }

  void Load(Callback<WorkerLoad> done) override {
    CallUnary(link_, &AsyncStub::Load, v1::LoadRequest(), kControlTimeout, std::move(done));
  }

  void Metrics(Callback<std::string> done) override {
    CallUnary(link_, &AsyncStub::Metrics, v1::MetricsRequest(), kMetricsTimeout, std::move(done));
  }

  int open_sequences() const override { return link_->open_sequences; }

  void CancelAll() override {
    for (grpc::ClientContext* context : link_->open_calls) context->TryCancel();
  }

 private:
  const std::shared_ptr<Link> link_;
};

}  // namespace

std::unique_ptr<WorkerClient> NewGrpcWorkerClient(const std::shared_ptr<grpc::Channel>& channel,
                                                  EventLoop& loop) {
  return std::make_unique<GrpcWorkerClient>(
      std::make_shared<Link>(Link{loop, v1::Worker::NewStub(channel)}));
}

}  // namespace sluice
