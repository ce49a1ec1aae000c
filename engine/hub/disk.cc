#include "engine/hub/disk.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "engine/base/files.h"
#include "engine/base/log.h"

namespace sluice::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFullDiskRemedy = "Free some space, or set HF_HOME to a larger disk.";

absl::Status WriteError(const fs::path& path, int error) {
  const std::string text =
      Message("cannot write ", path.string(), ": ", std::generic_category().message(error), ". ");
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) {
    return absl::ResourceExhaustedError(Message(text, kFullDiskRemedy));
  }
  return absl::FailedPreconditionError(text + "Set HF_HOME to a folder that you may write to.");
}

absl::Status MakeFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  return error ? WriteError(folder, error.value()) : absl::OkStatus();
}

// Some holders delete the lock file as they leave, and a lock on a deleted file excludes no one.
bool IsStillAtItsPath(const OutputFile& file) {
  struct stat opened = {};
  struct stat named = {};
  return fstat(file.descriptor(), &opened) == 0 && stat(file.path().c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

absl::StatusOr<OutputFile> OutputFile::Open(const fs::path& path) {
  RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  const int descriptor =
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor < 0) return WriteError(path, errno);
  return OutputFile(path, descriptor);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status OutputFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return WriteError(path_, errno);
    if (count > 0) bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Clear() {
  return ftruncate(descriptor_, 0) == 0 ? absl::OkStatus() : WriteError(path_, errno);
}

absl::Status OutputFile::MoveTo(const fs::path& destination) {
  if (fdatasync(descriptor_) != 0 || rename(path_.c_str(), destination.c_str()) != 0) {
    return WriteError(destination, errno);
  }
  path_ = destination;
  return absl::OkStatus();
}

absl::StatusOr<FileLock> FileLock::Acquire(const fs::path& path, const std::string& subject) {
  while (true) {
    ASSIGN_OR_RETURN(OutputFile file, OutputFile::Open(path));
    int result = flock(file.descriptor(), LOCK_EX | LOCK_NB);
    if (result != 0 && errno == EWOULDBLOCK) {
      LogInfo("waiting for another process that is downloading ", subject);
      result = flock(file.descriptor(), LOCK_EX);
    }
    if (result != 0 && errno != EINTR) return FileLock(std::move(file), /*held=*/false);
    if (result == 0 && IsStillAtItsPath(file)) return FileLock(std::move(file), /*held=*/true);
  }
}

absl::Status ReplaceFile(const fs::path& path, std::string_view contents) {
  ASSIGN_OR_RETURN(OutputFile file, OutputFile::Open(UniqueSibling(path)));
  absl::Status status = file.Append(contents);
  if (status.ok()) status = file.MoveTo(path);
  if (!status.ok()) unlink(file.path().c_str());
  return status;
}

absl::Status ReplaceWithCopy(const fs::path& path, const fs::path& source) {
  ASSIGN_OR_RETURN(OutputFile file, OutputFile::Open(UniqueSibling(path)));
  std::error_code error;
  fs::copy_file(source, file.path(), fs::copy_options::overwrite_existing, error);
  absl::Status status = error ? WriteError(path, error.value()) : file.MoveTo(path);
  if (!status.ok()) unlink(file.path().c_str());
  return status;
}

absl::Status ReplaceByMoving(const fs::path& path, const fs::path& source) {
  RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  return rename(source.c_str(), path.c_str()) == 0 ? absl::OkStatus() : WriteError(path, errno);
}

absl::StatusOr<bool> ReplaceWithLink(const fs::path& path, const fs::path& target) {
  RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  const fs::path link = UniqueSibling(path);
  if (symlink(target.c_str(), link.c_str()) != 0) {
    if (errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS) return false;
    return WriteError(path, errno);
  }
  if (absl::Status moved = ReplaceByMoving(path, link); !moved.ok()) {
    unlink(link.c_str());
    return moved;
  }
  return true;
}

fs::path UniqueSibling(const fs::path& path) {
  return Message(path.string(), ".", std::random_device()(), ".incomplete");
}

absl::Status RequireSpace(const fs::path& folder, uint64_t bytes) {
  RETURN_IF_ERROR(MakeFolder(folder));
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  // Some network file systems report a capacity of zero.
  if (error || space.capacity == 0 || space.available >= bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      Message("the download needs ", FormatBytes(bytes), " but ", folder.string(), " has ",
              FormatBytes(space.available), " free. ", kFullDiskRemedy));
}

}  // namespace sluice::hub
