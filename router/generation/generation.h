#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "router/event_loop.h"
#include "router/generation/reply.h"
#include "router/metrics.h"
#include "router/pool/worker_pool.h"

namespace sluice {

// One chat or completion request from its arrival to its one outcome: it runs a sequence on a
// worker for each choice and passes the results to the sink. It may be made on any thread; after
// that it belongs to the router's loop.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  struct Environment {
    WorkerPool& pool;
    EventLoop& text_threads;
    RouterMetrics& metrics;
    std::function<void(Generation*)> on_end;
  };

  Generation(const Environment& environment, Protocol protocol, Endpoint endpoint,
             std::shared_ptr<ReplySink> sink);
  ~Generation();

  void Start(std::shared_ptr<const ValidRequest> request);

  // Aborts the sequences and tells the sink. Does nothing once the request has ended.
  void Fail(const absl::Status& status);

  bool ended() const { return sink_ == nullptr; }

 private:
  using Clock = std::chrono::steady_clock;
  class Sequence;

  void OnPart(Choice part, const ServedModel& served_by);
  void Succeed();
  std::shared_ptr<ReplySink> End(const absl::Status& status);
  Usage CountUsage() const;

  const Environment& environment_;
  const Protocol protocol_;
  const Endpoint endpoint_;
  const Clock::time_point arrival_ = Clock::now();
  std::shared_ptr<ReplySink> sink_;

  ReplyHeader header_;
  std::vector<std::unique_ptr<Sequence>> sequences_;
  std::vector<Choice> choices_;  // Gathered here unless the reply is streamed.
  bool has_output_ = false;
  int unfinished_ = 0;
};

}  // namespace sluice
