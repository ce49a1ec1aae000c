#include "router/generation/service.h"

#include <malloc.h>

#include <utility>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "router/generation/guarded.h"

namespace sluice {
namespace {

constexpr std::chrono::seconds kLull{1};

absl::Status ShuttingDown() { return absl::UnavailableError("The server is shutting down."); }

}  // namespace

Service::Service(EventLoop& loop, EventLoop& text_threads, WorkerPool& pool, RouterMetrics& metrics,
                 Validator::Options options)
    : validator_(pool.catalog(), std::move(options)),
      environment_{loop,       text_threads, pool,
                   validator_, metrics,      [this](Generation* ended) { Forget(ended); }} {}

Service::Canceller Service::Generate(Protocol protocol, Endpoint endpoint, Parser parse,
                                     std::shared_ptr<ReplySink> sink, RequestContext context) {
  const auto guarded = std::make_shared<GuardedSink>(std::move(sink));
  auto generation = std::make_shared<Generation>(environment_, protocol, endpoint, std::move(parse),
                                                 guarded, std::move(context));
  const auto fail = [this, weak = std::weak_ptr(generation)](const absl::Status& status) {
    environment_.loop.Post([weak, status] {
      if (const auto open = weak.lock()) open->Fail(status);
    });
  };
  guarded->OnBrokenStream(fail);
  environment_.loop.Post([this, generation = std::move(generation)] { Admit(generation); });
  return [fail] { fail(absl::CancelledError("The client has left.")); };
}

void Service::RunOnTextThread(std::function<absl::Status()> task,
                              std::function<void(const absl::Status&)> on_failure) {
  if (++text_tasks_ > kMaxTextTasks) {
    --text_tasks_;
    return on_failure(absl::ResourceExhaustedError(Message(
        "The server has its limit of ", kMaxTextTasks, " such requests waiting. Try again.")));
  }
  environment_.text_threads.Post(
      [this, task = std::move(task), on_failure = std::move(on_failure)] {
        const absl::Status status = Guarded(task);
        --text_tasks_;
        if (!status.ok()) on_failure(status);
      });
}

void Service::Shutdown() {
  Drain();
  lull_.Cancel();
  for (const auto& generation : std::exchange(open_, {})) generation->Fail(ShuttingDown());
}

// The limit comes before any work on the request, so that a refusal costs little.
void Service::Admit(const std::shared_ptr<Generation>& generation) {
  if (draining_) return generation->Fail(ShuttingDown());
  const int limit = environment_.pool.options().max_concurrent_requests;
  if (std::ssize(open_) >= limit) {
    return generation->Fail(absl::ResourceExhaustedError(Message(
        "The server has ", limit, " open requests, its --max-concurrent-requests. Try again.")));
  }
  lull_.Cancel();
  open_.insert(generation);
  generation->Start();
}

// Left alone, malloc keeps the memory of the busiest moment for good.
void Service::Forget(Generation* ended) {
  open_.erase(ended);
  if (!open_.empty() || draining_) return;
  lull_.Start(kLull, [this] { environment_.text_threads.Post([] { malloc_trim(0); }); });
}

}  // namespace sluice
