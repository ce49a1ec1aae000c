#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "router/generation/service.h"

namespace sluice {

// Serves sluice.v1.Inference, with standard health and reflection. Thread-safe.
class InferenceServer {
 public:
  static absl::StatusOr<std::unique_ptr<InferenceServer>> Listen(const std::string& host, int port,
                                                                 Service& service);

  // Waits for open calls, so shut the service down first and keep its threads running.
  virtual ~InferenceServer() = default;

  virtual int port() const = 0;

  // What the health service answers. It starts as not serving.
  virtual void SetServing(bool serving) = 0;
};

}  // namespace sluice
