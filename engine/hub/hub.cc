#include "engine/hub/hub.h"

#include <optional>
#include <utility>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/hub/cache.h"
#include "engine/hub/client.h"
#include "engine/hub/names.h"
#include "engine/hub/settings.h"
#include "engine/hub/snapshot.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

bool CouldBeHubName(const std::string& model) {
  return hub::IsRepoName(model) && !model.ends_with(".safetensors") && !model.ends_with(".gguf");
}

absl::StatusOr<fs::path> ResolveFolder(const fs::path& path, const std::string& revision) {
  std::error_code error;
  fs::path folder = fs::canonical(path, error);
  if (error) {
    return InvalidArgument("cannot open the model folder \"", path.string(),
                           "\": ", error.message(),
                           ". Give a folder, or a hub name of the form org/name.");
  }
  if (!fs::is_directory(folder, error)) {
    return InvalidArgument(path.string(), " is a single file. Give the folder that holds ",
                           "config.json and the safetensors files.");
  }
  if (!revision.empty()) LogWarning("--revision has no effect on the folder ", folder.string());
  return folder;
}

// Returns the commit of the finished snapshot.
absl::StatusOr<std::string> Download(const ModelSource& source, const std::string& revision,
                                     const hub::RepoCache& cache, bool has_fallback) {
  ASSIGN_OR_RETURN(hub::Settings settings, hub::ReadSettings());
  hub::Client client(std::move(settings), source.model);
  using Retries = hub::Client::Retries;
  ASSIGN_OR_RETURN(std::string commit,
                   hub::CompleteSnapshot(source, revision, cache, client,
                                         has_fallback ? Retries::kNone : Retries::kBounded));
  // Last, so that an update that fails leaves the revision on its older, whole snapshot.
  RETURN_IF_ERROR(cache.RecordCommit(revision, commit));
  return commit;
}

absl::StatusOr<fs::path> ResolveHubName(const ModelSource& source) {
  const std::string revision = source.revision.empty() ? "main" : source.revision;
  if (!hub::IsContainedPath(revision)) {
    return InvalidArgument("--revision \"", revision, "\" is not a branch, tag or commit");
  }
  ASSIGN_OR_RETURN(const fs::path root, hub::CacheRoot());
  const hub::RepoCache cache(root, source.model);
  const std::optional<std::string> cached = cache.FindCommit(revision);
  const hub::SnapshotState state = cached
                                       ? hub::InspectSnapshot(cache, *cached, source.with_weights)
                                       : hub::SnapshotState{.missing = "revision " + revision};
  const char* offline = hub::OfflineVariable();
  if (state.usable() && (offline != nullptr || (state.settled && !source.refresh))) {
    return cache.Snapshot(*cached);
  }
  if (offline != nullptr) {
    return absl::UnavailableError(
        Message("the cache in ", root.string(), " lacks its ", state.missing, " and ", offline,
                " forbids a download. Unset it and run \"sluice pull\"."));
  }

  // A usable copy that is only being settled must not turn into a download of newer weights.
  const bool stay_on_commit = state.usable() && !source.refresh;
  const absl::StatusOr<std::string> commit =
      Download(source, stay_on_commit ? *cached : revision, cache, state.usable());
  if (commit.ok()) return cache.Snapshot(*commit);
  if (!state.usable() || !IsHubRefusal(commit.status())) return commit.status();
  LogWarning("using the cached copy of ", source.model, ": ", commit.status().message());
  return cache.Snapshot(*cached);
}

}  // namespace

absl::StatusOr<fs::path> ResolveModel(const ModelSource& source) {
  if (source.model.empty()) {
    return InvalidArgument(
        "no model was given. Give a folder, or a hub name of the form org/name.");
  }
  const fs::path path = ExpandHome(source.model);
  if (FileExists(path) || !CouldBeHubName(source.model))
    return ResolveFolder(path, source.revision);
  absl::StatusOr<fs::path> folder = ResolveHubName(source);
  if (!folder.ok()) return WithContext(folder.status(), source.model);
  return folder;
}

bool IsHubRefusal(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsPermissionDenied(status) ||
         absl::IsUnauthenticated(status) || absl::IsUnavailable(status);
}

}  // namespace sluice
