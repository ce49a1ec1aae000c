#include "engine/hub/snapshot.h"

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/checkpoint/gguf_names.h"
#include "engine/checkpoint/weight_files.h"
#include "engine/hub/local_model.h"

namespace sluice::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kModelOptConfig = "hf_quant_config.json";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kSentencePiece = "tokenizer.model";
constexpr std::array kOptionalFiles = {"generation_config.json", kTokenizer,
                                       "tokenizer_config.json", "special_tokens_map.json",
                                       "chat_template.jinja"};
// Wanted only where there is no tokenizer.json.
constexpr std::array kSentencePieceFiles = {kSentencePiece, "added_tokens.json"};

// The cache's marks only save requests, and it may be mounted read-only.
void Note(const absl::Status& recorded) {
  if (!recorded.ok()) LogDebug(recorded.message());
}

template <typename Names>
std::string FirstMissing(const fs::path& snapshot, const Names& names) {
  for (const std::string& name : names) {
    if (!FileExists(snapshot / name)) return name;
  }
  return "";
}

SnapshotState InspectFolder(const RepoCache& cache, const std::string& commit, bool with_weights) {
  const fs::path snapshot = cache.Snapshot(commit);
  const auto is_settled = [&](const char* name) {
    return FileExists(snapshot / name) || cache.IsKnownAbsent(commit, name);
  };
  if (!FileExists(snapshot / kConfig)) return {.missing = kConfig};
  const bool has_json = FileExists(snapshot / kTokenizer);
  SnapshotState state = {
      .path = snapshot,
      .settled = std::ranges::all_of(kOptionalFiles, is_settled) &&
                 (has_json || std::ranges::all_of(kSentencePieceFiles, is_settled))};
  if (!with_weights) return state;
  if (!has_json && !FileExists(snapshot / kSentencePiece) && !state.settled) {
    return {.missing = kTokenizer};
  }
  const auto weights = WeightFileNames(snapshot);
  state.missing = weights.ok() ? FirstMissing(snapshot, *weights) : kWeightFormats.front().single;
  return state;
}

SnapshotState InspectGguf(const fs::path& snapshot, const std::vector<std::string>& names,
                          const std::string& tag) {
  const auto parts = ChooseGgufModel(names, tag);
  if (!parts.ok()) return {.missing = Message("GGUF file (", parts.status().message(), ")")};
  return {.path = snapshot / parts->front(), .missing = FirstMissing(snapshot, *parts)};
}

// Fills the snapshot of one commit.
class SnapshotWriter {
 public:
  SnapshotWriter(const RepoCache& cache, Client& client, std::string commit)
      : cache_(cache), client_(client), commit_(std::move(commit)) {}

  // The first file of kWeightFormats that the commit has. Empty if it has none.
  absl::StatusOr<std::optional<RemoteFile>> FindWeights() {
    for (const WeightFormat& format : kWeightFormats) {
      for (const char* name : {format.single, format.index}) {
        ASSIGN_OR_RETURN(std::optional<RemoteFile> file, client_.Describe(commit_, name));
        if (file) return file;
      }
    }
    return std::nullopt;
  }

  absl::Status FetchWeights(const RemoteFile& first) {
    RETURN_IF_ERROR(cache_.Fetch({&first, 1}, client_));
    const auto* format = std::ranges::find(kWeightFormats, first.name, &WeightFormat::index);
    if (format == kWeightFormats.end()) return absl::OkStatus();
    const auto shards = ReadShardNames(cache_.Snapshot(commit_) / first.name);
    if (!shards.ok()) return absl::DataLossError(shards.status().message());
    for (const std::string& shard : *shards) {
      if (shard.ends_with(format->extension)) continue;
      return absl::DataLossError(Message(first.name, " names ", DumpJson(shard),
                                         ", which is not a ", format->description,
                                         " file inside the model"));
    }
    return FetchParts(first.name, {shards->begin(), shards->end()});
  }

  // Describes them all first, so that a missing one or a small disk shows before the long wait.
  absl::Status FetchParts(const std::string& whole, const std::vector<std::string>& names) {
    std::vector<RemoteFile> parts;
    for (const std::string& name : names) {
      ASSIGN_OR_RETURN(std::optional<RemoteFile> part, client_.Describe(commit_, name));
      if (!part) {
        return absl::FailedPreconditionError(
            Message(whole, " needs ", name, ", which the repository lacks"));
      }
      parts.push_back(*std::move(part));
    }
    return cache_.Fetch(parts, client_);
  }

  // False if the commit has no such file.
  absl::StatusOr<bool> FetchIfExists(const std::string& name) {
    ASSIGN_OR_RETURN(const std::optional<RemoteFile> file, client_.Describe(commit_, name));
    if (file) RETURN_IF_ERROR(cache_.Fetch({&*file, 1}, client_));
    return file.has_value();
  }

  absl::Status FetchOptionalFiles() {
    RETURN_IF_ERROR(Settle(kOptionalFiles));
    if (FileExists(cache_.Snapshot(commit_) / kTokenizer)) return absl::OkStatus();
    return Settle(kSentencePieceFiles);
  }

 private:
  absl::Status Settle(std::span<const char* const> names) {
    for (const char* name : names) {
      ASSIGN_OR_RETURN(const bool exists, FetchIfExists(name));
      if (!exists) Note(cache_.RecordAbsent(commit_, name));
    }
    return absl::OkStatus();
  }

  const RepoCache& cache_;
  Client& client_;
  std::string commit_;
};

absl::StatusOr<CachedModel> FetchGguf(const Listing& listing, const std::string& tag,
                                      const RepoCache& cache, Client& client) {
  ASSIGN_OR_RETURN(const std::vector<std::string> parts, ChooseGgufModel(listing.names, tag));
  // First, since nothing else shows that the last part of a file split by bytes has yet to come.
  Note(cache.RecordFileNames(listing));
  RETURN_IF_ERROR(SnapshotWriter(cache, client, listing.commit).FetchParts("the model", parts));
  return CachedModel{listing.commit, cache.Snapshot(listing.commit) / parts.front()};
}

// For a repository that holds no model in transformers' layout, as `reason` says.
absl::StatusOr<CachedModel> FetchOnlyGguf(const absl::Status& reason, const std::string& revision,
                                          const RepoCache& cache, Client& client) {
  const absl::StatusOr<Listing> listing = client.List(revision, Client::Retries::kBounded);
  if (absl::IsUnavailable(listing.status()) && !absl::IsNotFound(reason)) {
    return WithContext(listing.status(),
                       Message(reason.message(), ", and listing its files failed"));
  }
  if (!listing.ok()) return reason;
  if (IsGgufOnly(listing->names)) return FetchGguf(*listing, "", cache, client);
  RETURN_IF_ERROR(RefuseOriginalFormat(listing->names));
  return reason;
}

absl::StatusOr<CachedModel> FetchWithConfig(const ModelSource& source, const RemoteFile& config,
                                            const RepoCache& cache, Client& client) {
  const fs::path snapshot = cache.Snapshot(config.commit);
  const auto vet = [&] {
    return source.vet_config ? source.vet_config(snapshot) : absl::OkStatus();
  };
  RETURN_IF_ERROR(cache.Fetch({&config, 1}, client));
  if (!IsPlaceholderConfig(snapshot / kConfig)) RETURN_IF_ERROR(vet());

  SnapshotWriter writer(cache, client, config.commit);
  std::optional<RemoteFile> weights;
  if (source.with_weights) {
    ASSIGN_OR_RETURN(weights, writer.FindWeights());
    if (!weights) {
      const std::string reason = "the repository has " + NoneOfTheWeightFiles();
      return FetchOnlyGguf(absl::FailedPreconditionError(reason), config.commit, cache, client);
    }
  }
  ASSIGN_OR_RETURN(const bool extended, writer.FetchIfExists(kModelOptConfig));
  if (extended || IsPlaceholderConfig(snapshot / kConfig)) RETURN_IF_ERROR(vet());
  RETURN_IF_ERROR(writer.FetchOptionalFiles());
  if (weights) RETURN_IF_ERROR(writer.FetchWeights(*weights));
  return CachedModel{config.commit, snapshot};
}

}  // namespace

SnapshotState InspectSnapshot(const RepoCache& cache, const std::string& commit,
                              const std::string& tag, bool with_weights) {
  constexpr int kDeepestFolder = 4;
  const fs::path snapshot = cache.Snapshot(commit);
  const std::optional<std::vector<std::string>> listed = cache.FindFileNames(commit);
  const std::vector<std::string> names = listed ? *listed : FilesIn(snapshot, kDeepestFolder);
  if (tag.empty() && !IsGgufOnly(names)) return InspectFolder(cache, commit, with_weights);
  SnapshotState state = InspectGguf(snapshot, names, tag);
  state.settled = listed.has_value();
  return state;
}

absl::StatusOr<CachedModel> CompleteSnapshot(const ModelSource& source, const std::string& tag,
                                             const std::string& revision, const RepoCache& cache,
                                             Client& client, Client::Retries first_contact) {
  // The other files are asked for by commit, so a push in between cannot mix two versions.
  if (!tag.empty()) {
    ASSIGN_OR_RETURN(const Listing listing, client.List(revision, first_contact));
    return FetchGguf(listing, tag, cache, client);
  }
  const absl::StatusOr<RemoteFile> config = client.DescribeFirst(revision, kConfig, first_contact);
  if (config.ok()) return FetchWithConfig(source, *config, cache, client);
  // A mirror answers alike for a missing file and for a missing repository.
  const bool absent =
      absl::IsFailedPrecondition(config.status()) || absl::IsNotFound(config.status());
  return absent ? FetchOnlyGguf(config.status(), revision, cache, client) : config.status();
}

}  // namespace sluice::hub
