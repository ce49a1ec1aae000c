#include "engine/hub/snapshot.h"

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/hub/names.h"

namespace sluice::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr std::array kOptionalFiles = {"generation_config.json", kTokenizer,
                                       "tokenizer_config.json", "special_tokens_map.json",
                                       "chat_template.jinja"};

absl::StatusOr<std::set<std::string>> ReadShardNames(const fs::path& index_path) {
  const absl::StatusOr<Json> index = ReadJsonFile(index_path);
  if (!index.ok()) return absl::DataLossError(index.status().message());
  const Json* weight_map = FindMember(*index, "weight_map");
  if (weight_map == nullptr || !weight_map->is_object() || weight_map->empty()) {
    return absl::DataLossError(Message(kIndex, " has no \"weight_map\" of tensors to files"));
  }
  std::set<std::string> names;
  for (const Json& shard : *weight_map) {
    std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (!IsContainedPath(name) || !name.ends_with(".safetensors")) {
      return absl::DataLossError(Message(kIndex, " names ", DumpJson(shard),
                                         ", which is not a safetensors file inside the model"));
    }
    names.insert(std::move(name));
  }
  return names;
}

std::string FirstMissingWeights(const fs::path& snapshot) {
  if (FileExists(snapshot / kWeights)) return "";
  const auto shards = ReadShardNames(snapshot / kIndex);
  if (!shards.ok()) return kWeights;
  for (const std::string& shard : *shards) {
    if (!FileExists(snapshot / shard)) return shard;
  }
  return "";
}

// Fills the snapshot of one commit.
class SnapshotWriter {
 public:
  SnapshotWriter(const RepoCache& cache, Client& client, std::string commit)
      : cache_(cache), client_(client), commit_(std::move(commit)) {}

  // False if the commit has no such file.
  absl::StatusOr<bool> FetchIfExists(const std::string& name) {
    ASSIGN_OR_RETURN(const std::optional<RemoteFile> file, client_.Describe(commit_, name));
    if (file) {
      RETURN_IF_ERROR(cache_.Fetch({&*file, 1}, client_));
    } else if (const absl::Status noted = cache_.RecordAbsent(commit_, name); !noted.ok()) {
      // The mark only saves a request, and the cache may be mounted read-only.
      LogDebug(noted.message());
    }
    return file.has_value();
  }

  absl::Status FetchWeights() {
    ASSIGN_OR_RETURN(const bool single, FetchIfExists(kWeights));
    if (single) return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool sharded, FetchIfExists(kIndex));
    if (sharded) return FetchShards();
    return absl::FailedPreconditionError(Message("the repository has neither ", kWeights, " nor ",
                                                 kIndex, ". Pick one with safetensors weights."));
  }

 private:
  // Describes them all first, so that a missing one or a small disk shows before the long wait.
  absl::Status FetchShards() {
    ASSIGN_OR_RETURN(const auto names, ReadShardNames(cache_.Snapshot(commit_) / kIndex));
    std::vector<RemoteFile> shards;
    for (const std::string& name : names) {
      ASSIGN_OR_RETURN(std::optional<RemoteFile> shard, client_.Describe(commit_, name));
      if (!shard) {
        return absl::FailedPreconditionError(
            Message(kIndex, " names ", name, ", which the repository lacks"));
      }
      shards.push_back(*std::move(shard));
    }
    return cache_.Fetch(shards, client_);
  }

  const RepoCache& cache_;
  Client& client_;
  std::string commit_;
};

}  // namespace

SnapshotState InspectSnapshot(const RepoCache& cache, const std::string& commit,
                              bool with_weights) {
  const fs::path snapshot = cache.Snapshot(commit);
  const auto is_settled = [&](const char* name) {
    return FileExists(snapshot / name) || cache.IsKnownAbsent(commit, name);
  };
  if (!FileExists(snapshot / kConfig)) return {.missing = kConfig};
  if (with_weights && !is_settled(kTokenizer)) return {.missing = kTokenizer};
  return {.missing = with_weights ? FirstMissingWeights(snapshot) : "",
          .settled = std::ranges::all_of(kOptionalFiles, is_settled)};
}

absl::StatusOr<std::string> CompleteSnapshot(const ModelSource& source, const std::string& revision,
                                             const RepoCache& cache, Client& client,
                                             Client::Retries first_contact) {
  // The other files are asked for by commit, so a push in between cannot mix two versions.
  ASSIGN_OR_RETURN(const RemoteFile config, client.DescribeFirst(revision, kConfig, first_contact));
  RETURN_IF_ERROR(cache.Fetch({&config, 1}, client));
  if (source.vet_config) RETURN_IF_ERROR(source.vet_config(cache.Snapshot(config.commit)));
  SnapshotWriter writer(cache, client, config.commit);
  for (const char* name : kOptionalFiles) RETURN_IF_ERROR(writer.FetchIfExists(name).status());
  if (source.with_weights) RETURN_IF_ERROR(writer.FetchWeights());
  return config.commit;
}

}  // namespace sluice::hub
