#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "absl/container/flat_hash_set.h"
#include "net/event_loop.h"
#include "router/generation/generation.h"
#include "router/generation/reply.h"
#include "router/generation/validator.h"
#include "router/metrics.h"
#include "router/pool/worker_pool.h"

namespace sluice {

// What the HTTP routes and the gRPC service both call. Thread-safe, except where noted.
class Service {
 public:
  using Parser = Generation::Parser;
  using Canceller = std::function<void()>;

  Service(EventLoop& loop, EventLoop& text_threads, WorkerPool& pool, RouterMetrics& metrics,
          Validator::Options options);

  // Runs `parse` and the validator on a text thread, then generates into `sink`. `parse` runs a
  // second time if the request's revision goes away before the sink has any output. The result
  // cancels the request; it may be called at any time, from any thread.
  Canceller Generate(Protocol protocol, Endpoint endpoint, Parser parse,
                     std::shared_ptr<ReplySink> sink, RequestContext context);

  // For work with the validator, which must stay off the loop and off gRPC's threads. `on_failure`
  // runs, on any thread, if the task fails or throws, or if too many are waiting.
  void RunOnTextThread(std::function<absl::Status()> task,
                       std::function<void(const absl::Status&)> on_failure);

  const Validator& validator() const { return validator_; }
  const Catalog& catalog() const { return environment_.pool.catalog(); }

  // Refuses new requests with Unavailable, and lets the open ones go on. Call it on the loop.
  void Drain() { draining_ = true; }

  // Fails every request, open or still to come. Call it on the loop.
  void Shutdown();

 private:
  void Admit(const std::shared_ptr<Generation>& generation);
  void Forget(Generation* ended);

  const Validator validator_;
  const Generation::Environment environment_;
  std::atomic<int> text_tasks_ = 0;

  // These belong to the loop.
  absl::flat_hash_set<std::shared_ptr<Generation>> open_;
  bool draining_ = false;
  Timer lull_{environment_.loop};
};

}  // namespace sluice
