#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/files.h"
#include "engine/base/status.h"

namespace sluice {

// One file, or several read as if they were laid end to end. Thread-safe.
class JoinedFile {
 public:
  static absl::StatusOr<std::shared_ptr<const JoinedFile>> Open(
      const std::vector<std::filesystem::path>& pieces);

  // Of the first piece.
  const std::filesystem::path& path() const { return pieces_.front().path(); }
  uint64_t size() const { return size_; }
  bool Holds(uint64_t offset, uint64_t bytes) const {
    return offset <= size_ && bytes <= size_ - offset;
  }

  // Reads exactly `bytes` bytes.
  absl::Status ReadAt(uint64_t offset, uint64_t bytes, void* destination) const;

  // "PATH how. Download it again."
  absl::Status Damaged(const std::string& how) const;
  // The error for a file that ends before `what` does.
  absl::Status CutShort(const std::string& what) const;
  // "PATH what, but the limit is N." Only damage gives a file so much.
  absl::Status PastLimit(const std::string& what, uint64_t limit) const;

 private:
  std::vector<InputFile> pieces_;
  uint64_t size_ = 0;
};

// Reads the small little-endian fields of a header one after another, through a buffer. The file
// must outlive it.
class FileCursor {
 public:
  explicit FileCursor(const JoinedFile& file, uint64_t position = 0)
      : file_(file), position_(position) {}

  const JoinedFile& file() const { return file_; }
  uint64_t position() const { return position_; }

  // Allocates only once the file is known to hold that many.
  absl::StatusOr<std::string> Bytes(uint64_t count);

  template <typename T>
  absl::StatusOr<T> Read() {
    T value;
    RETURN_IF_ERROR(Copy(sizeof(value), &value));
    return value;
  }

 private:
  absl::Status Copy(uint64_t bytes, void* destination);

  const JoinedFile& file_;
  uint64_t position_;
  std::string buffer_;
  uint64_t buffer_start_ = 0;
};

}  // namespace sluice
