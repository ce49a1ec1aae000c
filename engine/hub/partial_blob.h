#pragma once

#include <openssl/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/hub/disk.h"
#include "engine/hub/progress.h"
#include "engine/hub/remote_file.h"

namespace sluice::hub {

// A download on disk, hashed as it grows. The caller keeps other processes away from its path.
class PartialBlob {
 public:
  // Takes up what an earlier download left at `path`.
  static absl::StatusOr<std::unique_ptr<PartialBlob>> Open(const std::filesystem::path& path,
                                                           const RemoteFile& remote,
                                                           bool show_progress);

  PartialBlob(OutputFile file, RemoteFile remote);

  uint64_t size() const { return size_; }

  // DataLoss if the bytes would go past the size that the hub gave.
  absl::Status Append(std::string_view bytes);
  absl::Status Clear();

  // Moves the whole file to `destination`. DataLoss if it does not have the hash in its etag.
  absl::Status Publish(const std::filesystem::path& destination);

 private:
  absl::Status HashExistingBytes();
  void StartHash();

  OutputFile file_;
  RemoteFile remote_;
  uint64_t size_ = 0;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash_;
  std::optional<Progress> progress_;
};

}  // namespace sluice::hub
