#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"

namespace sluice {

enum class Protocol { kHttp, kGrpc };
enum class Endpoint { kChat, kCompletion };

// The sluice_router_* series. No label holds anything that a client sent. Thread-safe.
class RouterMetrics {
 public:
  using Duration = std::chrono::duration<double>;

  struct ReplicaState {
    bool up = false;
    int open_sequences = 0;
    uint64_t sequences_sent = 0;
  };

  RouterMetrics();
  ~RouterMetrics();

  // Call each once for every request.
  void RequestStarted();
  void RequestEnded(Protocol protocol, Endpoint endpoint, const absl::Status& status,
                    Duration duration);

  void FirstToken(Duration since_arrival);
  void NextToken(Duration since_previous);
  void Failover();

  // In the Prometheus text format. A replica's label is its position.
  std::string Render(std::span<const ReplicaState> replicas) const;

 private:
  struct Series;

  std::unique_ptr<Series> series_;
};

}  // namespace sluice
