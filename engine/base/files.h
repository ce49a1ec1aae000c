#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sluice {

// A regular file open for reading. Errors name it. Thread-safe.
class InputFile {
 public:
  // Refuses a Git LFS pointer, saying how to get the data that it stands for.
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  InputFile(InputFile&& other) noexcept;
  InputFile& operator=(InputFile&&) = delete;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  // Reads exactly `bytes` bytes.
  absl::Status ReadAt(uint64_t offset, uint64_t bytes, void* destination) const;

 private:
  InputFile(std::filesystem::path path, int descriptor);

  std::filesystem::path path_;
  int descriptor_;
  uint64_t size_ = 0;
};

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// False also where the path cannot be examined.
bool FileExists(const std::filesystem::path& path);

// True for a broken link too, so that reading it reports the link and it is not passed over.
bool NameExists(const std::filesystem::path& path);

// Replaces a leading "~/" with the home folder, for paths that no shell has expanded.
std::filesystem::path ExpandHome(std::string_view path);

// "512 B", "3.5 MiB", "2.3 GiB".
std::string FormatBytes(uint64_t bytes);

}  // namespace sluice
