#include "router/generation/generation.h"

#include <ctime>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/base/log.h"
#include "router/generation/choice_builder.h"
#include "router/generation/random_bits.h"

namespace sluice {
namespace {

std::string NewRequestId(Endpoint endpoint) {
  return absl::StrCat(endpoint == Endpoint::kChat ? "chatcmpl-" : "cmpl-",
                      absl::Hex(RandomBits(), absl::kZeroPad16),
                      absl::Hex(RandomBits(), absl::kZeroPad16));
}

}  // namespace

// One choice's time on the workers.
class Generation::Sequence : public SequenceListener {
 public:
  Sequence(Generation& owner, int index) : owner_(owner), builder_(*owner.header_.request, index) {}

  // Sends it to a replica that it has not tried. False if there is none.
  bool Dispatch() {
    const auto replica = owner_.environment_.pool.Pick(*owner_.header_.request->model, tried_);
    if (replica == nullptr) return false;
    tried_.push_back(replica);
    served_by_ = replica->model();
    stream_ = replica->Generate(builder_.Restart(), *this);
    return true;
  }

  void Abort() { stream_.reset(); }

  const ChoiceBuilder& builder() const { return builder_; }

 private:
  void OnUpdate(SequenceUpdate update) override {
    std::optional<Choice> part = builder_.Add(std::move(update));
    if (!part) return;
    const Clock::time_point now = Clock::now();
    if (!part->first) owner_.environment_.metrics.NextToken(now - last_output_);
    last_output_ = now;
    if (part->finish != FinishReason::kNone) {
      stream_->Stop();  // After a stop string, the worker does not know that it is over.
      stream_.reset();
    }
    owner_.OnPart(*std::move(part), *served_by_);
  }

  void OnFailure(const absl::Status& status) override {
    if (absl::IsInvalidArgument(status)) return owner_.Fail(status);
    LogWarning(owner_.header_.id, " failed on the worker at ", tried_.back()->address(), ": ",
               status.message());
    if (!absl::IsUnavailable(status)) return owner_.Fail(WithContext(status, "The worker failed"));
    if (!builder_.started() && Dispatch()) return owner_.environment_.metrics.Failover();
    owner_.Fail(absl::UnavailableError("The worker was lost before it finished. Try again."));
  }

  Generation& owner_;
  ChoiceBuilder builder_;
  std::vector<std::shared_ptr<Replica>> tried_;
  std::shared_ptr<const ServedModel> served_by_;
  std::unique_ptr<WorkerStream> stream_;
  Clock::time_point last_output_;
};

Generation::Generation(const Environment& environment, Protocol protocol, Endpoint endpoint,
                       std::shared_ptr<ReplySink> sink)
    : environment_(environment), protocol_(protocol), endpoint_(endpoint), sink_(std::move(sink)) {
  environment_.metrics.RequestStarted();
}

Generation::~Generation() = default;

void Generation::Start(std::shared_ptr<const ValidRequest> request) {
  unfinished_ = request->choice_count();
  if (!request->stream) choices_.resize(unfinished_);
  header_ = {std::move(request), NewRequestId(endpoint_), std::time(nullptr)};
  for (int index = 0; index < unfinished_; ++index) {
    sequences_.push_back(std::make_unique<Sequence>(*this, index));
    if (!sequences_.back()->Dispatch()) {
      return Fail(absl::UnavailableError(
          Message("No worker for ", header_.model(), " is up. Try again shortly.")));
    }
  }
}

void Generation::Fail(const absl::Status& status) {
  if (ended()) return;
  const auto alive = shared_from_this();
  End(status)->OnError(status);
}

void Generation::OnPart(Choice part, const ServedModel& served_by) {
  if (!std::exchange(has_output_, true)) {
    environment_.metrics.FirstToken(Clock::now() - arrival_);
    header_.system_fingerprint = "fp_" + served_by.numerics_fingerprint.substr(0, 16);
  }
  if (part.finish != FinishReason::kNone) --unfinished_;
  if (header_.request->stream) {
    sink_->OnStreamPart(header_, part);
  } else {
    Choice& whole = choices_[part.index];
    AppendPart(std::move(part), whole);
  }
  if (unfinished_ == 0) Succeed();
}

void Generation::Succeed() {
  const auto alive = shared_from_this();
  const std::shared_ptr<ReplySink> sink = End(absl::OkStatus());
  const Usage usage = CountUsage();
  if (header_.request->stream) return sink->OnStreamEnd(header_, usage);
  environment_.text_threads.Post([sink, header = header_, choices = std::move(choices_), usage] {
    sink->OnReply(header, choices, usage);
  });
}

std::shared_ptr<ReplySink> Generation::End(const absl::Status& status) {
  for (const auto& sequence : sequences_) sequence->Abort();
  environment_.metrics.RequestEnded(protocol_, endpoint_, status, Clock::now() - arrival_);
  environment_.on_end(this);
  return std::move(sink_);
}

Usage Generation::CountUsage() const {
  const ValidRequest& request = *header_.request;
  Usage usage;
  for (int index = 0; index < request.choice_count(); ++index) {
    const ChoiceBuilder& builder = sequences_[index]->builder();
    usage.completion_tokens += builder.completion_tokens();
    if (index % request.n != 0) continue;
    usage.prompt_tokens += static_cast<int>(request.PromptOf(index).ids.size());
    usage.cached_tokens += builder.cached_tokens();
  }
  return usage;
}

}  // namespace sluice
