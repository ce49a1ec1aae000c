#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "net/request_budget.h"
#include "net/slow_readers.h"
#include "proto/tls.h"
#include "router/api_keys.h"
#include "router/generation/service.h"

namespace sluice {

// Serves sluice.v1.Inference, with standard health and reflection. Thread-safe.
class InferenceServer {
 public:
  struct Options {
    std::string host;
    int port = 0;  // 0 takes a free one.
    Tls tls;
    std::chrono::milliseconds max_connection_age{};  // 0 is never.
    std::chrono::milliseconds idle_timeout{};
    int max_concurrent_requests = 0;
  };

  static absl::StatusOr<std::unique_ptr<InferenceServer>> Listen(const Options& options,
                                                                 Service& service,
                                                                 const ApiKeys& keys,
                                                                 SlowReaders& slow_readers,
                                                                 RequestBudget& budget);

  // Waits for open calls, so shut the service down first and keep its threads running.
  virtual ~InferenceServer() = default;

  virtual int port() const = 0;

  // What the health service answers. It starts as not serving.
  virtual void SetServing(bool serving) = 0;

  // Not serving, whatever SetServing says later.
  virtual void FailHealth() = 0;

  // Stops listening and tells clients to connect elsewhere. Their open calls go on. For the thread
  // that will destroy the server.
  virtual void SendClientsAway() = 0;

  // Whether a chat or completion is open.
  virtual bool answering() const = 0;
};

}  // namespace sluice
