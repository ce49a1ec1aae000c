// Which files serving needs from a repository: judging a cached snapshot, and completing one.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "engine/hub/cache.h"
#include "engine/hub/client.h"
#include "engine/hub/hub.h"

namespace sluice::hub {

struct SnapshotState {
  std::string missing;  // A file without which it cannot serve, or empty.
  // Each optional file is present or known not to exist. Other tools leave that open.
  bool settled = false;

  bool usable() const { return missing.empty(); }
};

// Reads only the disk.
SnapshotState InspectSnapshot(const RepoCache& cache, const std::string& commit, bool with_weights);

// Downloads what the snapshot of `revision` lacks, weights last, and returns its commit.
// `first_contact` applies until the hub has answered once.
absl::StatusOr<std::string> CompleteSnapshot(const ModelSource& source, const std::string& revision,
                                             const RepoCache& cache, Client& client,
                                             Client::Retries first_contact);

}  // namespace sluice::hub
