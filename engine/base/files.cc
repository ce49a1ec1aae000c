#include "engine/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

absl::Status ReadError(const std::filesystem::path& path) {
  const int error = errno;
  std::error_code not_a_link;
  const std::filesystem::path target = std::filesystem::read_symlink(path, not_a_link);
  if (error == ENOENT && !not_a_link) {
    return absl::NotFoundError(Message(path.string(), " is a broken link to ", target.string(),
                                       ". Copy linked files with \"cp -L\"."));
  }
  return absl::ErrnoToStatus(error, "cannot read " + path.string());
}

bool IsLfsPointer(const InputFile& file) {
  constexpr std::string_view kMark = "version https://git-lfs";
  constexpr uint64_t kLargestPointer = 1024;
  std::string start(kMark.size(), '\0');
  return file.size() <= kLargestPointer && file.ReadAt(0, start.size(), start.data()).ok() &&
         start == kMark;
}

}  // namespace

InputFile::InputFile(std::filesystem::path path, int descriptor)
    : path_(std::move(path)), descriptor_(descriptor) {}

InputFile::InputFile(InputFile&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      size_(other.size_) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<InputFile> InputFile::Open(const std::filesystem::path& path) {
  // O_NONBLOCK keeps a named pipe from blocking the open; it does nothing to a regular file.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return ReadError(path);
  InputFile file(path, descriptor);
  struct stat info = {};
  if (fstat(descriptor, &info) != 0) return ReadError(path);
  if (!S_ISREG(info.st_mode)) return InvalidArgument(path.string(), " is not a regular file");
  file.size_ = info.st_size;
  if (IsLfsPointer(file)) {
    return InvalidArgument(
        path.string(), " is ", file.size(),
        " bytes and holds a Git LFS pointer. Run \"git lfs pull\" in its folder.");
  }
  return file;
}

absl::Status InputFile::ReadAt(uint64_t offset, uint64_t bytes, void* destination) const {
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(destination) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return ReadError(path_);
    if (count == 0) {
      return absl::DataLossError(
          Message(path_.string(), " is cut short: it ends before byte ", offset + bytes));
    }
    done += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  std::string contents(file.size(), '\0');
  RETURN_IF_ERROR(file.ReadAt(0, contents.size(), contents.data()));
  return contents;
}

bool FileExists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool NameExists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

std::filesystem::path ExpandHome(std::string_view path) {
  const char* home = std::getenv("HOME");
  if (home == nullptr || (path != "~" && !path.starts_with("~/"))) return path;
  return std::string(home).append(path.substr(1));
}

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return absl::StrFormat("%.*f %s", unit == 0 ? 0 : 1, value, kUnits[unit]);
}

}  // namespace sluice
