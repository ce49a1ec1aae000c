#include "router/generation/generation.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/base/log.h"
#include "engine/base/random_bits.h"
#include "router/generation/guarded.h"
#include "router/generation/request_limits.h"

namespace sluice {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr size_t kBytesStartedAtOnce = 256 << 10;

std::string NewReplyId(Endpoint endpoint) {
  return absl::StrCat(endpoint == Endpoint::kChat ? "chatcmpl-" : "cmpl-",
                      absl::Hex(RandomBits(), absl::kZeroPad16),
                      absl::Hex(RandomBits(), absl::kZeroPad16));
}

absl::StatusOr<std::shared_ptr<const ValidRequest>> Prepare(const Generation::Parser& parse,
                                                            const Validator& validator) {
  return Guarded([&]() -> absl::StatusOr<std::shared_ptr<const ValidRequest>> {
    ASSIGN_OR_RETURN(GenerationRequest request, parse());
    ASSIGN_OR_RETURN(ValidRequest valid, validator.Validate(std::move(request)));
    return std::make_shared<const ValidRequest>(std::move(valid));
  });
}

absl::Status OutOfTime() {
  return absl::DeadlineExceededError("The request's deadline passed before it finished.");
}

double RoundedMilliseconds(Seconds time) { return std::round(time.count() * 1e5) / 100; }

}  // namespace

Generation::Generation(const Environment& environment, Protocol protocol, Endpoint endpoint,
                       Parser parse, std::shared_ptr<ReplySink> sink, RequestContext context)
    : environment_(environment),
      protocol_(protocol),
      endpoint_(endpoint),
      parse_(std::make_shared<const Parser>(std::move(parse))),
      sink_(std::move(sink)),
      deadline_(environment.loop),
      next_choices_(environment.loop),
      header_{.id = NewReplyId(endpoint), .created = std::time(nullptr)},
      shared_{environment.loop, environment.pool, environment.metrics, std::move(context)} {
  if (shared_.context.id.empty()) shared_.context.id = header_.id;
  environment_.metrics.RequestStarted();
}

void Generation::Start() {
  if (const auto deadline = shared_.context.deadline) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now());
    if (left.count() <= 0) return Fail(OutOfTime());
    deadline_.Start(left, [this] { Fail(OutOfTime()); });
  }
  Validate({});
}

// The text thread holds no strong pointer, so that the generation is always destroyed on the loop.
void Generation::Validate(const RetryRecord& record) {
  validating_ = true;
  environment_.text_threads.Post(
      [&environment = environment_, weak = weak_from_this(), parse = parse_, record] {
        if (weak.expired()) return;
        environment.loop.Post([weak, record, request = Prepare(*parse, environment.validator)] {
          const auto self = weak.lock();
          if (self == nullptr || self->ended()) return;
          request.ok() ? self->Run(*request, record) : self->Fail(request.status());
        });
      });
}

void Generation::Run(std::shared_ptr<const ValidRequest> request, const RetryRecord& record) {
  validating_ = false;
  next_choices_.Cancel();
  sequences_.clear();
  header_.request = std::move(request);
  unfinished_ = header_.request->choice_count();
  if (!header_.request->stream) choices_.assign(unfinished_, {});
  StartChoices(record);
}

// Heavy ones are spread over several tasks, so that other requests' streams go on between them.
void Generation::StartChoices(const RetryRecord& record) {
  const auto alive = shared_from_this();
  const ValidRequest& request = *header_.request;
  SequenceRun::Owner& owner = *this;
  size_t bytes = 0;
  while (std::ssize(sequences_) < request.choice_count() && !ended() && !validating_) {
    if (bytes >= kBytesStartedAtOnce) {
      return next_choices_.Start({}, [this, record] { StartChoices(record); });
    }
    const int index = static_cast<int>(sequences_.size());
    bytes += BytesOfChoice(request, index);
    sequences_.push_back(std::make_unique<SequenceRun>(owner, shared_, request, index, record));
    sequences_.back()->Dispatch();
  }
}

bool Generation::TryOtherRevision(RetryRecord record) {
  if (parse_ == nullptr) return false;
  for (const auto& sequence : sequences_) sequence->Abort();
  awaiting_turn_.clear();
  shared_.numerics_fingerprint.clear();
  header_.system_fingerprint.clear();
  Validate(record);
  parse_.reset();
  return true;
}

// Once a worker has taken one choice the request is accepted, and the others follow in turns.
bool Generation::AwaitTurn(SequenceRun& run) {
  const bool others_under_way = unfinished_ - std::ssize(awaiting_turn_) > 1;
  if (others_under_way) {
    awaiting_turn_.push_back(&run);
    return true;
  }
  if (unfinished_ == header_.request->choice_count()) return false;
  run.TakeTurn(/*in_place_of_another=*/true);
  return true;
}

// A second choice tries for room of its own, so that the request widens as the queues empty.
void Generation::PassOnPlace() {
  for (const bool in_place_of_another : {true, false}) {
    if (awaiting_turn_.empty()) return;
    SequenceRun* const next = awaiting_turn_.front();
    awaiting_turn_.pop_front();
    next->TakeTurn(in_place_of_another);
  }
}

void Generation::Fail(const absl::Status& status) {
  if (ended()) return;
  const auto alive = shared_from_this();
  // The worker's call has the same deadline, and may report it first.
  const bool late = absl::IsDeadlineExceeded(status) && shared_.context.deadline;
  End(status)->OnError(late ? OutOfTime() : status);
}

void Generation::OnPart(Choice part, const ServedModel& served_by) {
  if (!first_output_) {
    first_output_ = {Clock::now(), part.index};
    if (header_.request->stream) parse_.reset();
    environment_.metrics.FirstToken(first_output_->time - arrival_);
  }
  if (header_.system_fingerprint.empty()) {
    header_.system_fingerprint = "fp_" + served_by.numerics_fingerprint.substr(0, 16);
  }
  const bool finished = part.finish != FinishReason::kNone;
  if (header_.request->stream) {
    sink_->OnStreamPart(header_, part);
  } else {
    Choice& whole = choices_[part.index];
    AppendPart(std::move(part), whole);
  }
  if (!finished) return;
  if (--unfinished_ == 0) return Succeed();
  PassOnPlace();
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
  const Clock::time_point now = Clock::now();
  deadline_.Cancel();
  next_choices_.Cancel();
  for (const auto& sequence : sequences_) sequence->Abort();
  environment_.metrics.RequestEnded(protocol_, endpoint_, status, now - arrival_);
  Log(status, now);
  environment_.on_end(this);
  return std::move(sink_);
}

Usage Generation::CountUsage() const {
  Usage usage;
  for (int index = 0; index < std::ssize(sequences_); ++index) {
    const ChoiceBuilder& builder = sequences_[index]->builder();
    usage.completion_tokens += builder.completion_tokens();
    if (index % header_.request->n != 0) continue;
    usage.prompt_tokens += static_cast<int>(builder.prompt_ids().size());
    usage.cached_tokens += builder.cached_tokens();
  }
  return usage;
}

// An error's message may quote the prompt, so only its code is given.
void Generation::Log(const absl::Status& status, Clock::time_point end) const {
  LogFields fields = {{"request_id", shared_.context.id},
                      {"traceparent", shared_.context.traceparent},
                      {"status", absl::StatusCodeToString(status.code())}};
  if (header_.request != nullptr) {
    const Usage usage = CountUsage();
    fields.insert(fields.end(), {{"reply_id", header_.id == shared_.context.id ? "" : header_.id},
                                 {"model", header_.model()},
                                 {"replica", absl::StrJoin(shared_.replicas, ",")},
                                 {"failovers", int64_t{shared_.failovers}},
                                 {"prompt_tokens", int64_t{usage.prompt_tokens}},
                                 {"cached_tokens", int64_t{usage.cached_tokens}},
                                 {"completion_tokens", int64_t{usage.completion_tokens}}});
  }
  if (first_output_) {
    const Seconds to_output = first_output_->time - arrival_;
    const Seconds prefill =
        std::min(to_output, Seconds(sequences_[first_output_->choice]->prefill_seconds()));
    fields.insert(fields.end(), {{"queue_ms", RoundedMilliseconds(to_output - prefill)},
                                 {"prefill_ms", RoundedMilliseconds(prefill)},
                                 {"decode_ms", RoundedMilliseconds(end - first_output_->time)}});
  }
  fields.push_back({"total_ms", RoundedMilliseconds(end - arrival_)});
  LogLine(LogLevel::kInfo, "request finished", fields);
}

}  // namespace sluice
