#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "router/pool/load_estimate.h"
#include "router/pool/prefix_index.h"
#include "router/pool/worker_client.h"

namespace sluice {

class Replica;

// Why a sequence left a replica unfinished.
struct Setback {
  enum class Kind {
    kFinal,     // The request is invalid or out of time, and would be so anywhere.
    kFull,      // The worker's queue has no room.
    kDeclined,  // The worker handed it over, has other weights, or was gone before it was sent.
    kLost,      // The call broke or the worker fell silent. The sequence may be the cause.
    kFailed,    // The worker answered with an error of its own.
  };

  Kind kind;
  absl::Status status;
  // For kLost. Turns true if the same process answers again, and so did not die of the sequence.
  std::shared_ptr<const bool> worker_survived;
  // For kFailed. The sequence may be the cause, so the replica is not blamed yet.
  bool unproven = false;
};

// Either call may destroy the Assignment.
class AssignmentListener {
 public:
  virtual ~AssignmentListener() = default;

  virtual void OnUpdate(SequenceUpdate update) = 0;

  // The last call.
  virtual void OnSetback(const Setback& setback) = 0;
};

// One sequence's stay on one replica. It counts towards the replica's load until it ends in any
// way, and destroying it aborts the sequence. Belongs to the router's loop.
class Assignment : private SequenceListener {
 public:
  // With `confirm`, the sequence is sent only once the worker has answered a new probe. What `spec`
  // points to must last until the listener's first call.
  Assignment(std::shared_ptr<Replica> replica, const SequenceSpec& spec,
             std::span<const PrefixHash> hashes, bool confirm, AssignmentListener& listener);
  Assignment(const Assignment&) = delete;
  Assignment& operator=(const Assignment&) = delete;
  ~Assignment() override;

  // Ends it as a success. After a stop string this also tells the worker that it is over.
  void Finish(std::span<const PrefixHash> hashes_with_output);

  const std::shared_ptr<Replica>& replica() const { return replica_; }
  const LoadEstimate::Prefill& prefill() const { return prefill_; }

 private:
  friend class Replica;

  void OnUpdate(SequenceUpdate update) override;
  void OnFailure(const absl::Status& status) override;
  absl::Status Check(const SequenceUpdate& update);
  Setback Classify(const absl::Status& status);

  bool sent() const { return stream_ != nullptr; }
  void Send();
  void Interrupt(const Setback& setback);
  void EndPrefill();
  void Release();

  const std::shared_ptr<Replica> replica_;
  const SequenceSpec spec_;
  AssignmentListener& listener_;
  const int vocab_size_;
  int64_t tokens_left_;  // That the worker may still send.
  int64_t scores_left_;  // Of the prompt, which it must send first.
  LoadEstimate::Prefill prefill_;
  uint64_t awaited_probe_ = 0;
  std::optional<std::list<Assignment*>::iterator> place_;  // In the replica's list, until it ends.
  std::unique_ptr<WorkerStream> stream_;
  bool prefilling_ = true;
  bool handed_over_ = false;
};

}  // namespace sluice
