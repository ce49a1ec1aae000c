// Turns an exception, such as bad_alloc, into the failure of one request.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/base/status.h"
#include "router/generation/reply.h"

namespace sluice {

// The task's Status or StatusOr, or OK if it returns nothing.
template <typename Task, typename Result = std::invoke_result_t<Task>>
std::conditional_t<std::is_void_v<Result>, absl::Status, Result> Guarded(const Task& task) try {
  if constexpr (std::is_void_v<Result>) {
    task();
    return absl::OkStatus();
  } else {
    return task();
  }
} catch (const std::exception& error) {
  return absl::InternalError(Message("The router failed to answer: ", error.what()));
}

// Where a sink throws, its last call is OnError.
class GuardedSink : public ReplySink {
 public:
  explicit GuardedSink(std::shared_ptr<ReplySink> sink) : sink_(std::move(sink)) {}

  // `fail` is to end the request, in a later task, when a stream has lost a part.
  void OnBrokenStream(std::function<void(const absl::Status&)> fail) { fail_ = std::move(fail); }

  void OnStreamPart(const ReplyHeader& header, const Choice& part) override {
    if (!status_.ok()) return;
    status_ = Guarded([&] { sink_->OnStreamPart(header, part); });
    if (!status_.ok()) fail_(status_);
  }

  void OnStreamEnd(const ReplyHeader& header, const Usage& usage) override {
    if (status_.ok()) status_ = Guarded([&] { sink_->OnStreamEnd(header, usage); });
    if (!status_.ok()) OnError(status_);
  }

  void OnReply(const ReplyHeader& header, const std::vector<Choice>& choices,
               const Usage& usage) override {
    status_ = Guarded([&] { sink_->OnReply(header, choices, usage); });
    if (!status_.ok()) OnError(status_);
  }

  void OnError(const absl::Status& status) override {
    Guarded([&] { sink_->OnError(status); }).IgnoreError();
  }

 private:
  const std::shared_ptr<ReplySink> sink_;
  std::function<void(const absl::Status&)> fail_;
  absl::Status status_;
};

}  // namespace sluice
