#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "net/event_loop.h"
#include "router/pool/worker_client.h"

namespace sluice::test {

inline constexpr TokenId kFakeEos = 299;

// A worker in this process that generates only when told to. Its model is a hash of the seed, the
// choice and every token so far, so a sequence that is resumed wrongly goes astray at once. Belongs
// to the router's loop.
class FakeWorker {
 public:
  // What it kept of a Generate call.
  struct Request {
    std::vector<TokenId> prompt_ids;
    std::vector<TokenId> output_ids;
    SequenceSpec spec;  // Only its numbers stay valid.
    std::string cache_salt;
    std::string request_id;
    std::string traceparent;
    std::string weights_fingerprint;
  };

  FakeWorker(EventLoop& loop, std::string address);

  // The token that follows. Among them are the bytes of a three-byte character.
  static ScoredToken NextToken(const SamplingParams& sampling, const std::vector<TokenId>& prompt,
                               const std::vector<TokenId>& output);

  std::unique_ptr<WorkerClient> Connect();

  // Each open sequence gets this many more messages: a token, or first half of the prompt's scores.
  void Step(int steps = 1);
  void FailOpenCalls(const absl::Status& status);
  void Kill();
  void Restart();
  void HandOver();  // Starts to drain, and gives up its sequences.

  int open_calls() const { return static_cast<int>(calls_.size()); }

  const std::string address;
  WorkerDescription description;
  WorkerLoad load;
  bool alive = true;
  bool hung = false;              // Answers nothing.
  bool automatic = false;         // Generates each sequence to its end at once.
  bool omits_finish = false;      // From the message with the last token.
  absl::Status refusal;           // Of every Generate call.
  std::optional<TokenId> poison;  // It dies of a prompt that starts with this.
  std::optional<int> capacity;    // Of open calls, beyond which it takes only resumed ones.
  int cached_tokens = 0;

  std::vector<Request> requests;
  int cancelled = 0;
  int probes = 0;

 private:
  struct Call;
  class Client;
  class Stream;

  void Begin(const std::shared_ptr<Call>& call);
  void Advance(const std::shared_ptr<Call>& call);
  void Deliver(const std::shared_ptr<Call>& call, SequenceUpdate update);
  void Fail(const std::shared_ptr<Call>& call, const absl::Status& status);

  template <typename T>
  void Answer(const WorkerClient::Callback<T>& done, const T& value);

  EventLoop& loop_;
  std::list<std::shared_ptr<Call>> calls_;
};

}  // namespace sluice::test
