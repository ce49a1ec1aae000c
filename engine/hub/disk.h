// Changes to the cache's files. Errors are ResourceExhausted for a full disk and otherwise
// FailedPrecondition, so that none is mistaken for the hub's refusal.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace sluice::hub {

// A file open for writing at its end, created with its folders if need be.
class OutputFile {
 public:
  static absl::StatusOr<OutputFile> Open(const std::filesystem::path& path);

  OutputFile(OutputFile&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  OutputFile& operator=(OutputFile&&) = delete;
  ~OutputFile();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }

  absl::Status Append(std::string_view bytes);
  absl::Status Clear();

  // Flushes first, so that a power cut cannot leave a short file under the new name.
  absl::Status MoveTo(const std::filesystem::path& destination);

 private:
  OutputFile(std::filesystem::path path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  int descriptor_;
};

// The flock that huggingface_hub also takes, held until the object ends or its process dies.
class FileLock {
 public:
  // Waits for other holders, saying that they are downloading `subject`.
  static absl::StatusOr<FileLock> Acquire(const std::filesystem::path& path,
                                          const std::string& subject);

  // False on a file system without locks.
  bool held() const { return held_; }

 private:
  FileLock(OutputFile file, bool held) : file_(std::move(file)), held_(held) {}

  OutputFile file_;
  bool held_;
};

// Readers see the old entry or the new one, never a part.
absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view contents);
absl::Status ReplaceWithCopy(const std::filesystem::path& path,
                             const std::filesystem::path& source);
absl::Status ReplaceByMoving(const std::filesystem::path& path,
                             const std::filesystem::path& source);
// False on a file system without symbolic links.
absl::StatusOr<bool> ReplaceWithLink(const std::filesystem::path& path,
                                     const std::filesystem::path& target);

// `path` with a suffix that no other process picks.
std::filesystem::path UniqueSibling(const std::filesystem::path& path);

// Fails if the disk of `folder` is known to have less than `bytes` free.
absl::Status RequireSpace(const std::filesystem::path& folder, uint64_t bytes);

}  // namespace sluice::hub
