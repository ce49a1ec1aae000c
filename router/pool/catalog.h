#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "router/pool/served_model.h"

namespace sluice {

// Which models the workers serve: the pool writes it and any thread reads it. Thread-safe.
class Catalog {
 public:
  // One worker, as in Replica.
  struct Entry {
    std::shared_ptr<const ServedModel> model;
    bool up = false;  // It takes new sequences.
    absl::Status text_status;
    bool cordoned = false;  // Only that keeps it from being up.
  };

  struct Listing {
    std::string name;
    int max_model_len = 0;
  };

  void Publish(std::vector<Entry> entries);

  // An empty name means the only model. NotFound for a name that no worker has had; Unavailable
  // while its workers are down. Where revisions share the name, each comes up in proportion to its
  // replicas. Of one revision's replicas it gives the one with the shortest context, so that every
  // one of them can take the request.
  absl::StatusOr<std::shared_ptr<const ServedModel>> Find(const std::string& name) const;

  // What a client is told when no worker takes requests for `name`.
  absl::Status ExplainAbsence(const std::string& name) const;

  // Unavailable if every worker that serves `model` is of a release that ignores grammars.
  absl::Status CheckEnforcesGrammars(const ServedModel& model) const;

  // Every name that can be served now, once.
  std::vector<Listing> List() const;

  // As Router::WaitUntilReady.
  absl::Status WaitUntilAllUp(std::chrono::milliseconds timeout) const;

 private:
  std::vector<Entry> Snapshot() const;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::vector<Entry> entries_;
  mutable std::atomic<uint32_t> draws_ = 0;
};

}  // namespace sluice
