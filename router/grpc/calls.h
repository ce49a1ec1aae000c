// The reactors of chats and completions. Each is also its request's sink.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "net/slow_readers.h"
#include "router/generation/overload.h"
#include "router/generation/service.h"
#include "router/grpc/call_metadata.h"
#include "router/grpc/messages.h"
#include "router/grpc/serialized.h"

namespace sluice {

// What a call is made from.
struct CallOrigin {
  grpc::CallbackServerContext& context;
  std::string request_id;
  std::atomic<int>& open_calls;
  std::shared_ptr<void> request_share;  // gRPC keeps the request until the call ends.
};

// It owns itself until gRPC is done with it.
template <typename Reactor>
class GenerationCall : public Reactor, public ReplySink {
 public:
  explicit GenerationCall(CallOrigin origin) : origin_(std::move(origin)) { ++origin_.open_calls; }

  void Attach(std::shared_ptr<ReplySink> self, Service::Canceller cancel) {
    self_ = std::move(self);
    cancel_ = std::move(cancel);
  }

 protected:
  grpc::CallbackServerContext& context() const { return origin_.context; }

  // Only with output: a client's retry policy gives up on a call once it has seen headers.
  void AddHeaders() { context().AddInitialMetadata("x-request-id", origin_.request_id); }

  void Conclude(const absl::Status& status) {
    context().AddTrailingMetadata("x-request-id", origin_.request_id);
    if (const auto wait = RetryAfter(status)) {
      context().AddTrailingMetadata("retry-after", std::to_string(wait->count()));
      context().AddTrailingMetadata("grpc-retry-pushback-ms",
                                    std::to_string(std::chrono::milliseconds(*wait).count()));
    }
    this->Finish(ToClientStatus(status));
  }

 private:
  void OnCancel() override { cancel_(); }

  void OnDone() override {
    --origin_.open_calls;
    std::exchange(self_, nullptr);
  }

  const CallOrigin origin_;
  std::shared_ptr<ReplySink> self_;
  Service::Canceller cancel_;
};

template <typename Response>
class UnaryCall : public GenerationCall<grpc::ServerUnaryReactor> {
 public:
  static constexpr bool kStreams = false;

  UnaryCall(CallOrigin origin, grpc::ByteBuffer* response)
      : GenerationCall(std::move(origin)), response_(response) {}

 private:
  void OnReply(const ReplyHeader& header, const std::vector<Choice>& choices,
               const Usage& usage) override {
    Response response;
    FillResponse(header, choices, response);
    FillUsage(usage, *response.mutable_usage());
    absl::StatusOr<grpc::ByteBuffer> bytes = SerializeReply(response);
    if (!bytes.ok()) return Conclude(bytes.status());
    response_->Swap(&*bytes);
    AddHeaders();
    Conclude(absl::OkStatus());
  }

  void OnError(const absl::Status& status) override { Conclude(status); }

  grpc::ByteBuffer* const response_;
};

// gRPC takes one write at a time, so messages queue here while the client is behind.
template <typename Response>
class StreamCall : public GenerationCall<grpc::ServerWriteReactor<grpc::ByteBuffer>>,
                   public Backlog {
 public:
  static constexpr bool kStreams = true;

  using GenerationCall::GenerationCall;

  Unsent unsent() const override {
    const std::lock_guard lock(mutex_);
    return {queued_bytes_ + writing_bytes_, last_progress_};
  }

  void Cut() override {
    std::unique_lock lock(mutex_);
    if (finished_ || broken_) return;
    Break();
    cutting_ = true;
    lock.unlock();
    this->context().TryCancel();
    lock.lock();
    cutting_ = false;
    Advance(lock);
  }

 private:
  void OnStreamPart(const ReplyHeader& header, const Choice& part) override {
    Response response;
    FillResponse(header, {&part, 1}, response);
    Send(response);
  }

  void OnStreamEnd(const ReplyHeader& header, const Usage& usage) override {
    Response response;
    FillResponse(header, {}, response);
    FillUsage(usage, *response.mutable_usage());
    Send(response);
    Close(absl::OkStatus());
  }

  void OnError(const absl::Status& status) override { Close(status); }

  void Send(const Response& response) {
    std::string bytes = response.SerializeAsString();
    if (!std::exchange(has_output_, true)) this->AddHeaders();
    std::unique_lock lock(mutex_);
    if (broken_) return;
    if (!writing_) {
      written_ = BufferOf(bytes);
      return Write(lock);
    }
    if (queued_bytes_ > kMaxUnsentBytes) {
      lock.unlock();
      return CutAtLimit(FormatBytes(kMaxUnsentBytes));
    }
    queued_bytes_ += queue_.emplace_back(std::move(bytes)).size();
  }

  void Close(absl::Status status) {
    std::unique_lock lock(mutex_);
    status_ = std::move(status);
    Advance(lock);
  }

  void OnWriteDone(bool ok) override {
    std::unique_lock lock(mutex_);
    writing_ = false;
    writing_bytes_ = 0;
    if (!ok) Break();
    Advance(lock);
  }

  void Break() {
    broken_ = true;
    queue_.clear();
    queued_bytes_ = 0;
  }

  // Starts the next write, or finishes. gRPC is called without the lock, as it may call back.
  void Advance(std::unique_lock<std::mutex>& lock) {
    if (writing_ || cutting_ || finished_) return;
    if (!queue_.empty()) {
      written_ = BufferOf(queue_.front());
      queued_bytes_ -= queue_.front().size();
      queue_.pop_front();
      Write(lock);
    } else if (status_) {
      finished_ = true;
      const absl::Status status = *status_;
      lock.unlock();
      this->Conclude(status);
    }
  }

  void Write(std::unique_lock<std::mutex>& lock) {
    writing_ = true;
    writing_bytes_ = written_.Length();
    last_progress_ = Clock::now();
    lock.unlock();
    this->StartWrite(&written_);
  }

  bool has_output_ = false;  // Belongs to the loop.

  mutable std::mutex mutex_;
  std::deque<std::string> queue_;  // Empty unless a write is pending.
  size_t queued_bytes_ = 0;
  grpc::ByteBuffer written_;
  size_t writing_bytes_ = 0;
  Clock::time_point last_progress_;
  std::optional<absl::Status> status_;
  bool writing_ = false;
  bool broken_ = false;
  bool cutting_ = false;  // The call must not finish, which would free the context.
  bool finished_ = false;
};

}  // namespace sluice
