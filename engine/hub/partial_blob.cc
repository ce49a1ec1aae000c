#include "engine/hub/partial_blob.h"

#include <openssl/evp.h>

#include <array>
#include <fstream>
#include <utility>

#include "absl/strings/escaping.h"
#include "engine/base/check.h"
#include "engine/base/log.h"
#include "engine/hub/names.h"

namespace sluice::hub {

absl::StatusOr<std::unique_ptr<PartialBlob>> PartialBlob::Open(const std::filesystem::path& path,
                                                               const RemoteFile& remote,
                                                               bool show_progress) {
  ASSIGN_OR_RETURN(OutputFile file, OutputFile::Open(path));
  auto blob = std::make_unique<PartialBlob>(std::move(file), remote);
  RETURN_IF_ERROR(blob->HashExistingBytes());
  blob->progress_.emplace(remote.name, blob->size_, remote.size, show_progress);
  return blob;
}

PartialBlob::PartialBlob(OutputFile file, RemoteFile remote)
    : file_(std::move(file)), remote_(std::move(remote)), hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  StartHash();
}

absl::Status PartialBlob::Append(std::string_view bytes) {
  if (bytes.size() > remote_.size - size_) {
    return absl::DataLossError(
        Message("the hub sent more than the ", remote_.size, " bytes that it announced"));
  }
  RETURN_IF_ERROR(file_.Append(bytes));
  EVP_DigestUpdate(hash_.get(), bytes.data(), bytes.size());
  size_ += bytes.size();
  if (progress_) progress_->Update(size_);
  return absl::OkStatus();
}

absl::Status PartialBlob::Clear() {
  size_ = 0;
  StartHash();
  return file_.Clear();
}

absl::Status PartialBlob::Publish(const std::filesystem::path& destination) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest = {};
  unsigned length = 0;
  EVP_DigestFinal_ex(hash_.get(), digest.data(), &length);
  const std::string hash = absl::BytesToHexString(std::string(digest.data(), &digest[length]));
  if (!IsHash(remote_.etag)) {
    LogWarning("the hub gave no hash for ", remote_.name, ", so only its size was checked");
  } else if (hash != remote_.etag) {
    return absl::DataLossError(Message("the download has the hash ", hash, " instead of ",
                                       remote_.etag,
                                       ". Try again, and check any proxy or mirror."));
  }
  return file_.MoveTo(destination);
}

absl::Status PartialBlob::HashExistingBytes() {
  std::ifstream input(file_.path(), std::ios::binary);
  std::string buffer(1 << 20, '\0');
  while (input.read(buffer.data(), buffer.size()).gcount() > 0) {
    EVP_DigestUpdate(hash_.get(), buffer.data(), input.gcount());
    size_ += input.gcount();
  }
  return input.eof() && size_ <= remote_.size ? absl::OkStatus() : Clear();
}

void PartialBlob::StartHash() {
  const bool is_git_blob = IsSha1(remote_.etag);
  SLUICE_CHECK(EVP_DigestInit_ex(hash_.get(), is_git_blob ? EVP_sha1() : EVP_sha256(), nullptr));
  if (is_git_blob) {
    const std::string header = Message("blob ", remote_.size, '\0');
    EVP_DigestUpdate(hash_.get(), header.data(), header.size());
  }
}

}  // namespace sluice::hub
