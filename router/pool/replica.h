#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "net/event_loop.h"
#include "router/pool/assignment.h"
#include "router/pool/balancer.h"
#include "router/pool/ejection.h"
#include "router/pool/load_estimate.h"
#include "router/pool/options.h"
#include "router/pool/prefix_index.h"
#include "router/pool/replica_view.h"
#include "router/pool/text_cache.h"
#include "router/pool/worker_client.h"

namespace sluice {

// What the router knows of the worker at one address, kept fresh by probing it. The worker may be
// absent, loading or restarted with another model. When it answers neither a probe nor a sequence
// for --worker-timeout, its sequences are taken from it. Belongs to the router's loop.
class Replica : public std::enable_shared_from_this<Replica> {
 public:
  struct Environment {
    EventLoop& loop;
    EventLoop& text_threads;
    TextCache& text_cache;
    const PoolOptions& options;
    const WorkerClient::Factory& connect;
    std::function<void()> on_change;  // Of whether and what it can serve, or of has_left().
  };

  // What the pool has decided about it.
  struct Standing {
    bool listed = true;
    bool cordoned = false;
    std::string twin_of;  // Another address at which the same process is in use.
  };

  Replica(std::string address, int number, Environment environment);

  void StartProbing();

  // Stops probing and cancels every call, for good.
  void Close();

  const std::string& address() const { return address_; }
  int number() const { return number_; }
  WorkerClient& client() const { return *client_; }
  Standing& standing() { return standing_; }

  // Whether it answers and serves model().
  bool up() const { return up_; }
  // Whether it may be given new sequences.
  bool available() const;
  // A call to it has broken, and no probe has yet shown whether it lives.
  bool in_doubt() const { return survived_ != nullptr; }
  // It is late with its answers, though not yet by --worker-timeout.
  bool lagging() const { return silent_ticks_ > kTicksBeforeLag; }
  bool ejected() const { return ejection_.active(Clock::now()); }
  // It is no longer listed, and its last call has ended.
  bool has_left() const;

  // What it served when last seen. Null before that, or where text_status() is an error.
  const std::shared_ptr<const ServedModel>& model() const { return model_; }
  const absl::Status& text_status() const { return text_status_; }
  const std::string& instance_id() const { return instance_id_; }

  // Counts towards its ejection.
  void OnSequenceFailure();

  RoutingCandidate AsCandidate(const SequenceSpec& spec, std::span<const PrefixHash> hashes);
  ReplicaState State() const;
  ReplicaView View() const;

 private:
  friend class Assignment;
  using Clock = std::chrono::steady_clock;
  static constexpr int kTicksBeforeLag = 4;

  // For assignments.
  int64_t CachedTokens(const SequenceSpec& spec, std::span<const PrefixHash> hashes) const;
  uint64_t ProbeSoon();                 // Gives the number of a probe that is yet to be sent.
  std::shared_ptr<const bool> Doubt();  // Gives Setback::worker_survived.
  void OnSignOfLife() { silent_ticks_ = 0; }
  void OnSequenceSuccess() { ejection_.Succeeded(Clock::now()); }

  void Describe();
  void LoadText(WorkerDescription description, TextCache::Entries held);
  void Adopt(const std::string& instance_id, int64_t cache_tokens,
             absl::StatusOr<ServedModel> model);
  void Tick();
  void Probe();
  void OnLoad(const WorkerLoad& load);
  void OnSilence();
  void GoDown(const absl::Status& cause);
  void InterruptUnsent(const absl::Status& cause);

  // Wraps a callback so that it runs only while this replica exists and has the same client.
  template <typename Callback>
  auto WhileConnected(Callback callback);

  const std::string address_;
  const int number_;
  const Environment environment_;
  std::unique_ptr<WorkerClient> client_;
  uint64_t connection_ = 0;  // Counts the clients.
  Standing standing_;

  // The process, as last described.
  std::string instance_id_;
  std::shared_ptr<const ServedModel> model_;
  absl::Status text_status_;

  // Its health.
  Timer tick_timer_;
  Timer describe_timer_;
  bool described_ = false;  // Load probes go on, and have not failed.
  bool up_ = false;
  bool draining_ = false;
  absl::Status absence_ = absl::UnavailableError("it has not answered yet");
  Clock::time_point down_since_ = Clock::now();
  bool absence_logged_ = false;
  int silent_ticks_ = 0;
  bool probe_open_ = false;
  uint64_t last_probe_ = 0;
  uint64_t wanted_probe_ = 0;
  uint64_t deciding_probe_ = 0;  // The first whose answer ends the doubt.
  std::shared_ptr<bool> survived_;
  Ejection ejection_;
  uint64_t ejections_ = 0;

  // Its work.
  std::list<Assignment*> assignments_;
  uint64_t sequences_sent_ = 0;
  LoadEstimate load_;
  PrefixIndex index_;
  RoutingHistory history_;
};

}  // namespace sluice
