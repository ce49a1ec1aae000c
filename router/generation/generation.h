#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "net/event_loop.h"
#include "router/generation/reply.h"
#include "router/generation/request.h"
#include "router/generation/sequence_run.h"
#include "router/generation/validator.h"
#include "router/metrics.h"
#include "router/pool/worker_pool.h"

namespace sluice {

// One chat or completion request from its arrival to its one outcome: it validates the request,
// runs a sequence for each choice, passes the results to the sink and logs how it went. It may be
// made on any thread; after that it belongs to the router's loop.
class Generation : public std::enable_shared_from_this<Generation>, private SequenceRun::Owner {
 public:
  using Parser = std::function<absl::StatusOr<GenerationRequest>()>;

  struct Environment {
    EventLoop& loop;
    EventLoop& text_threads;
    WorkerPool& pool;
    const Validator& validator;
    RouterMetrics& metrics;
    std::function<void(Generation*)> on_end;
  };

  Generation(const Environment& environment, Protocol protocol, Endpoint endpoint, Parser parse,
             std::shared_ptr<ReplySink> sink, RequestContext context);

  void Start();

  // Aborts the sequences and tells the sink. Does nothing once the request has ended.
  void Fail(const absl::Status& status) override;

  bool ended() const { return sink_ == nullptr; }

 private:
  using Clock = std::chrono::steady_clock;

  struct FirstOutput {
    Clock::time_point time;
    int choice = 0;
  };

  void Validate(const RetryRecord& record);
  void Run(std::shared_ptr<const ValidRequest> request, const RetryRecord& record);
  void StartChoices(const RetryRecord& record);
  void OnPart(Choice part, const ServedModel& served_by) override;
  bool TryOtherRevision(RetryRecord record) override;
  bool AwaitTurn(SequenceRun& run) override;
  void PassOnPlace();
  void Succeed();
  std::shared_ptr<ReplySink> End(const absl::Status& status);
  Usage CountUsage() const;
  void Log(const absl::Status& status, Clock::time_point end) const;

  const Environment& environment_;
  const Protocol protocol_;
  const Endpoint endpoint_;
  const Clock::time_point arrival_ = Clock::now();
  // Kept while the request could still move to another revision. It holds the body.
  std::shared_ptr<const Parser> parse_;
  std::shared_ptr<ReplySink> sink_;
  Timer deadline_;
  Timer next_choices_;

  ReplyHeader header_;
  SequenceRun::Shared shared_;
  std::vector<std::unique_ptr<SequenceRun>> sequences_;
  std::deque<SequenceRun*> awaiting_turn_;
  std::vector<Choice> choices_;  // Gathered here unless the reply is streamed.
  std::optional<FirstOutput> first_output_;
  bool validating_ = false;
  int unfinished_ = 0;
};

}  // namespace sluice
