#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/hub/client.h"
#include "engine/hub/remote_file.h"

namespace sluice::hub {

// One repository's part of the cache, laid out as huggingface_hub does:
//   blobs/ETAG                 contents, present only once verified
//   snapshots/COMMIT/NAME      relative links to blobs, or without links the contents themselves
//   .no_exist/COMMIT/NAME      empty marks for files that the commit lacks
//   refs/REVISION              the commit of a branch or tag
// and one file of our own, which it passes over:
//   .files/COMMIT              the names of all the commit's files, one a line
// Every name passed in must have passed its check in names.h.
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& root, const std::string& repo);

  std::filesystem::path Snapshot(const std::string& commit) const;

  // The commit that `revision` is, or last stood for.
  std::optional<std::string> FindCommit(const std::string& revision) const;
  absl::Status RecordCommit(const std::string& revision, const std::string& commit) const;

  bool IsKnownAbsent(const std::string& commit, const std::string& name) const;
  absl::Status RecordAbsent(const std::string& commit, const std::string& name) const;

  // Empty unless they were recorded.
  std::optional<std::vector<std::string>> FindFileNames(const std::string& commit) const;
  absl::Status RecordFileNames(const Listing& listing) const;

  // Puts the files in their snapshot, downloading those whose contents are not here yet.
  absl::Status Fetch(std::span<const RemoteFile> files, Client& client) const;

 private:
  uint64_t BytesToDownload(const RemoteFile& file) const;
  absl::Status FetchOne(const RemoteFile& file, Client& client) const;
  absl::Status DownloadBlob(const RemoteFile& file, const std::filesystem::path& partial_path,
                            Client& client) const;
  std::filesystem::path Blob(const RemoteFile& file) const;
  std::filesystem::path ResumableBlob(const RemoteFile& file) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace sluice::hub
