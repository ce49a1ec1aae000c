#include "tests/router/fake_worker.h"

#include <array>
#include <utility>

#include "engine/base/random.h"
#include "engine/text/synthetic_vocabulary.h"

namespace sluice::test {
namespace {

constexpr int kVocabSize = 300;

absl::Status Gone() { return absl::UnavailableError("the connection is closed"); }

std::vector<ScoredToken> Score(const std::vector<TokenId>& prompt, size_t begin, size_t end) {
  std::vector<ScoredToken> scores;
  for (size_t i = begin; i < end; ++i) scores.push_back({prompt[i], -static_cast<float>(i)});
  return scores;
}

}  // namespace

struct FakeWorker::Call {
  Request request;
  SequenceListener* listener = nullptr;
  size_t scored = 1;
  bool open = true;
};

class FakeWorker::Stream : public WorkerStream {
 public:
  Stream(FakeWorker& worker, std::shared_ptr<Call> call)
      : worker_(worker), call_(std::move(call)) {}

  ~Stream() override {
    call_->listener = nullptr;
    worker_.cancelled += Close() ? 1 : 0;
  }

  void Stop() override { Close(); }

 private:
  bool Close() {
    worker_.calls_.remove(call_);
    return std::exchange(call_->open, false);
  }

  FakeWorker& worker_;
  const std::shared_ptr<Call> call_;
};

class FakeWorker::Client : public WorkerClient {
 public:
  explicit Client(FakeWorker& worker) : worker_(worker) {}

  std::unique_ptr<WorkerStream> Generate(const SequenceSpec& spec,
                                         SequenceListener& listener) override {
    const auto call = std::make_shared<Call>();
    call->request = {{spec.prompt_ids.begin(), spec.prompt_ids.end()},
                     {spec.output_ids.begin(), spec.output_ids.end()},
                     spec,
                     std::string(spec.cache_salt),
                     std::string(spec.request_id),
                     std::string(spec.traceparent),
                     std::string(spec.weights_fingerprint)};
    call->listener = &listener;
    worker_.Begin(call);
    return std::make_unique<Stream>(worker_, call);
  }

  void Describe(const std::vector<std::string>&, Callback<WorkerDescription> done) override {
    if (!worker_.hung) return worker_.Answer(done, worker_.description);
    worker_.loop_.Post([done] { done(absl::DeadlineExceededError("no answer")); });
  }

  void Load(Callback<WorkerLoad> done) override {
    ++worker_.probes;
    worker_.load.instance_id = worker_.description.instance_id;
    worker_.Answer(done, worker_.load);
  }

  void Metrics(Callback<std::string> done) override { worker_.Answer(done, worker_.address); }

  int open_sequences() const override { return worker_.open_calls(); }
  void CancelAll() override {}

 private:
  FakeWorker& worker_;
};

FakeWorker::FakeWorker(EventLoop& loop, std::string address)
    : address(std::move(address)),
      description{.instance_id = this->address,
                  .model = {.names = {"model"},
                            .max_model_len = 4096,
                            .vocab_size = kVocabSize,
                            .eos_token_ids = {kFakeEos},
                            .weights_fingerprint = "weights",
                            .numerics_fingerprint = "numerics",
                            .text_fingerprint = "text"},
                  .files = {SyntheticTokenizerJson(kVocabSize, std::array{kFakeEos}), "{}"}},
      loop_(loop) {}

ScoredToken FakeWorker::NextToken(const SamplingParams& sampling,
                                  const std::vector<TokenId>& prompt,
                                  const std::vector<TokenId>& output) {
  uint64_t hash = Mix64(Mix64(sampling.seed) + sampling.choice) + prompt.size();
  for (const TokenId id : prompt) hash = Mix64(hash + id);
  for (const TokenId id : output) hash = Mix64(hash + id);
  constexpr TokenId kChoices[] = {'a', 'b', ' ', 0xE9};
  TokenId id = kChoices[hash % 4];
  if (!output.empty() && output.back() == 0xE9) id = 0xB1;
  if (!output.empty() && output.back() == 0xB1) id = 0xBB;
  return {id, -static_cast<float>(hash % 1000) / 8};
}

std::unique_ptr<WorkerClient> FakeWorker::Connect() { return std::make_unique<Client>(*this); }

template <typename T>
void FakeWorker::Answer(const WorkerClient::Callback<T>& done, const T& value) {
  if (hung) return;
  loop_.Post([done, answer = alive ? absl::StatusOr<T>(value) : Gone()] { done(answer); });
}

void FakeWorker::Begin(const std::shared_ptr<Call>& call) {
  calls_.push_back(call);
  if (!alive) return Fail(call, Gone());
  requests.push_back(call->request);
  if (hung) return;
  if (!refusal.ok()) return Fail(call, refusal);
  if (capacity && open_calls() > *capacity && !call->request.spec.resumed) {
    return Fail(call, absl::ResourceExhaustedError("the queue is full"));
  }
  if (load.draining) return Fail(call, absl::UnavailableError("the worker is draining"));
  if (call->request.weights_fingerprint != description.model.weights_fingerprint) {
    return Fail(call, absl::FailedPreconditionError("the worker has other weights"));
  }
  if (call->request.prompt_ids.front() == poison) return Kill();
  while (automatic && call->open) Advance(call);
}

void FakeWorker::Step(int steps) {
  for (int step = 0; step < steps && !hung; ++step) {
    for (const auto& call : std::list(calls_)) Advance(call);
  }
}

void FakeWorker::Advance(const std::shared_ptr<Call>& call) {
  Request& request = call->request;
  const size_t prompt_size = request.prompt_ids.size();
  SequenceUpdate update = {.cached_tokens = cached_tokens};
  if (request.spec.prompt_logprobs && call->scored < prompt_size) {
    const size_t end = call->scored < prompt_size / 2 ? prompt_size / 2 : prompt_size;
    update.prompt_scores = Score(request.prompt_ids, std::exchange(call->scored, end), end);
    if (end < prompt_size) return Deliver(call, update);
  }
  update.tokens = {NextToken(request.spec.sampling, request.prompt_ids, request.output_ids)};
  request.output_ids.push_back(update.tokens.front().id);
  if (std::ssize(request.output_ids) >= request.spec.max_tokens && !omits_finish) {
    update.finish = FinishReason::kLength;
    call->open = false;
    calls_.remove(call);
  }
  Deliver(call, update);
}

void FakeWorker::Deliver(const std::shared_ptr<Call>& call, SequenceUpdate update) {
  loop_.Post([call, update = std::move(update)] {
    if (call->listener != nullptr) call->listener->OnUpdate(update);
  });
}

void FakeWorker::Fail(const std::shared_ptr<Call>& call, const absl::Status& status) {
  call->open = false;
  calls_.remove(call);
  loop_.Post([call, status] {
    if (call->listener != nullptr) call->listener->OnFailure(status);
  });
}

void FakeWorker::FailOpenCalls(const absl::Status& status) {
  for (const auto& call : std::list(calls_)) Fail(call, status);
}

void FakeWorker::Kill() {
  alive = false;
  FailOpenCalls(Gone());
}

void FakeWorker::Restart() {
  Kill();
  alive = true;
  hung = load.draining = false;
  description.instance_id += "+";
}

void FakeWorker::HandOver() {
  load.draining = true;
  for (const auto& call : calls_) Deliver(call, {.handed_over = true});
  FailOpenCalls(absl::UnavailableError("the worker is shutting down"));
}

}  // namespace sluice::test
