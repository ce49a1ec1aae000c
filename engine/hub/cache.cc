#include "engine/hub/cache.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/sha256.h"
#include "engine/hub/disk.h"
#include "engine/hub/names.h"
#include "engine/hub/partial_blob.h"

namespace sluice::hub {
namespace {

namespace fs = std::filesystem;

std::optional<uint64_t> FileSize(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? std::nullopt : std::optional(size);
}

// An etag that is no hash tells apart only versions of one file. A web server makes it of the time
// and the size, in which shards often agree.
std::string BlobName(const RemoteFile& file) {
  return IsHash(file.etag) ? file.etag : file.etag + "-" + Sha256Hex(file.name);
}

}  // namespace

RepoCache::RepoCache(const fs::path& root, const std::string& repo)
    : folder_(root / ("models--" + absl::StrReplaceAll(repo, {{"/", "--"}}))),
      locks_(root / ".locks" / folder_.filename()) {}

fs::path RepoCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

std::optional<std::string> RepoCache::FindCommit(const std::string& revision) const {
  if (IsSha1(revision)) return revision;
  std::string commit = ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsSha1(commit) ? std::optional(commit) : std::nullopt;
}

absl::Status RepoCache::RecordCommit(const std::string& revision, const std::string& commit) const {
  if (FindCommit(revision) == commit) return absl::OkStatus();
  return ReplaceFile(folder_ / "refs" / revision, commit);
}

bool RepoCache::IsKnownAbsent(const std::string& commit, const std::string& name) const {
  return FileExists(folder_ / ".no_exist" / commit / name);
}

absl::Status RepoCache::RecordAbsent(const std::string& commit, const std::string& name) const {
  return OutputFile::Open(folder_ / ".no_exist" / commit / name).status();
}

std::optional<std::vector<std::string>> RepoCache::FindFileNames(const std::string& commit) const {
  const absl::StatusOr<std::string> text = ReadFile(folder_ / ".files" / commit);
  if (!text.ok()) return std::nullopt;
  return std::vector<std::string>(absl::StrSplit(*text, '\n'));
}

absl::Status RepoCache::RecordFileNames(const Listing& listing) const {
  return ReplaceFile(folder_ / ".files" / listing.commit, absl::StrJoin(listing.names, "\n"));
}

absl::Status RepoCache::Fetch(std::span<const RemoteFile> files, Client& client) const {
  uint64_t total = 0;
  for (const RemoteFile& file : files) {
    total += std::min(BytesToDownload(file), std::numeric_limits<uint64_t>::max() - total);
  }
  if (total > 0) RETURN_IF_ERROR(RequireSpace(folder_, total));
  for (const RemoteFile& file : files) {
    RETURN_IF_ERROR(WithContext(FetchOne(file, client), file.name));
  }
  return absl::OkStatus();
}

uint64_t RepoCache::BytesToDownload(const RemoteFile& file) const {
  if (FileSize(Snapshot(file.commit) / file.name) == file.size) return 0;
  if (FileSize(Blob(file)) == file.size) return 0;
  return file.size - std::min(file.size, FileSize(ResumableBlob(file)).value_or(0));
}

absl::Status RepoCache::FetchOne(const RemoteFile& file, Client& client) const {
  const fs::path entry = Snapshot(file.commit) / file.name;
  if (FileSize(entry) == file.size) return absl::OkStatus();
  ASSIGN_OR_RETURN(const FileLock lock,
                   FileLock::Acquire(locks_ / (BlobName(file) + ".lock"), file.name));
  if (FileSize(entry) == file.size) return absl::OkStatus();  // The lock's last holder got it.
  const bool is_new = FileSize(Blob(file)) != file.size;
  if (is_new) {
    const fs::path partial = lock.held() ? ResumableBlob(file) : UniqueSibling(Blob(file));
    const absl::Status status = DownloadBlob(file, partial, client);
    if (absl::IsDataLoss(status) || !lock.held()) unlink(partial.c_str());
    RETURN_IF_ERROR(status);
  }
  // huggingface_hub believes such a mark even beside the file.
  unlink((folder_ / ".no_exist" / file.commit / file.name).c_str());
  if (client.settings().make_links) {
    ASSIGN_OR_RETURN(const bool linked,
                     ReplaceWithLink(entry, Blob(file).lexically_relative(entry.parent_path())));
    if (linked) return absl::OkStatus();
  }
  // Other snapshots may have links to an older blob.
  return is_new ? ReplaceByMoving(entry, Blob(file)) : ReplaceWithCopy(entry, Blob(file));
}

absl::Status RepoCache::DownloadBlob(const RemoteFile& file, const fs::path& partial_path,
                                     Client& client) const {
  ASSIGN_OR_RETURN(const auto blob,
                   PartialBlob::Open(partial_path, file, client.settings().show_progress));
  const auto finish = [&] {
    RETURN_IF_ERROR(client.Download(file, *blob));
    return blob->Publish(Blob(file));
  };
  const bool resumed = blob->size() > 0;
  absl::Status status = finish();
  if (!resumed || !absl::IsDataLoss(status)) return status;
  LogWarning("the part of ", file.name, " from an earlier download is damaged; starting over");
  RETURN_IF_ERROR(blob->Clear());
  return finish();
}

fs::path RepoCache::Blob(const RemoteFile& file) const {
  return folder_ / "blobs" / BlobName(file);
}

fs::path RepoCache::ResumableBlob(const RemoteFile& file) const {
  return Blob(file).concat(".incomplete");
}

}  // namespace sluice::hub
