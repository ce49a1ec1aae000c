#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/hub/http.h"
#include "engine/hub/partial_blob.h"
#include "engine/hub/remote_file.h"
#include "engine/hub/settings.h"

namespace sluice::hub {

// Speaks the hub's protocol for one repository, retrying what may pass. The token goes only to the
// endpoint's own scheme, host and port. Not thread-safe.
class Client {
 public:
  enum class Retries { kNone, kBounded };

  Client(Settings settings, std::string repo);

  const Settings& settings() const { return settings_; }

  // Describes the file that shows whether the model exists at all, so that any 404 is an error.
  absl::StatusOr<RemoteFile> DescribeFirst(const std::string& revision, const std::string& name,
                                           Retries retries);

  // Empty if the commit has no such file.
  absl::StatusOr<std::optional<RemoteFile>> Describe(const std::string& commit,
                                                     const std::string& name);

  absl::StatusOr<Listing> List(const std::string& revision, Retries retries);

  // Appends to `blob` until it is whole.
  absl::Status Download(const RemoteFile& file, PartialBlob& blob);

  // `count` bytes from `offset` on, which the file must have. They are not checked against a hash.
  absl::StatusOr<std::string> ReadRange(const RemoteFile& file, uint64_t offset, uint64_t count);

 private:
  absl::StatusOr<HttpResponse> Head(const std::string& revision, const std::string& name,
                                    Retries retries);
  absl::StatusOr<std::string> MeasureFile(const std::string& revision, const std::string& name);
  absl::Status DownloadOnce(const RemoteFile& file, PartialBlob& blob);
  absl::StatusOr<HttpResponse> SendFollowingRedirects(HttpRequest request);
  absl::Status Attempt(const std::function<absl::Status()>& attempt, Retries retries);
  absl::Status Retry(const std::function<absl::Status()>& attempt,
                     const std::function<uint64_t()>& progress);
  absl::Status Refusal(const HttpResponse& response, const std::string& revision) const;
  std::string FileUrl(const std::string& revision, const std::string& name) const;

  Settings settings_;
  std::string repo_;
  std::string origin_;
  HttpClient http_;
  std::optional<double> retry_after_seconds_;  // From the latest response.
};

}  // namespace sluice::hub
