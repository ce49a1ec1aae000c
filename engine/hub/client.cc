#include "engine/hub/client.h"

#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/limits.h"
#include "engine/base/log.h"
#include "engine/hub/names.h"

namespace sluice::hub {
namespace {

constexpr int kMaxAttempts = 5;
constexpr int kMaxRedirects = 10;
constexpr double kFirstPauseSeconds = 0.25;
constexpr int kMaxPauseSeconds = 60;

bool MayPass(int status) { return status == 408 || status == 429 || status / 100 == 5; }

// Mirrors leave out the hub's error code. A file with an etag exists, whatever its storage says.
bool IsMissingFile(const HttpResponse& response) {
  const std::string code = response.Header("x-error-code");
  return response.status == 404 &&
         (code.empty() ? !response.headers.contains("x-linked-etag") : code == "EntryNotFound");
}

// The hub describes a large file in its redirect; the storage host's headers say nothing of use.
bool DescribesLinkedFile(const HttpResponse& response) {
  return response.headers.contains("x-linked-size") && response.headers.contains("x-repo-commit");
}

// The hub tells when a spent quota is renewed as `RateLimit: "resolvers";r=0;t=55`.
std::optional<double> SecondsToWait(const HttpResponse& response) {
  std::string quota = response.Header("ratelimit");
  std::erase(quota, ' ');
  constexpr std::string_view kSpent = ";r=0;t=";
  uint32_t seconds = 0;
  if (const size_t at = quota.find(kSpent); response.status == 429 && at != std::string::npos) {
    quota.erase(0, at + kSpent.size());
    // The time is rounded down.
    if (absl::SimpleAtoi(quota.substr(0, quota.find_first_of(";,")), &seconds))
      return seconds + 1.0;
  }
  if (absl::SimpleAtoi(response.Header("retry-after"), &seconds)) return seconds;
  return std::nullopt;
}

// "https://host answered HTTP 403", with the hub's own explanation if it gave one.
std::string AnswerOf(const HttpResponse& response) {
  constexpr size_t kLongestExplanation = 300;
  const std::string why = response.Header("x-error-message").substr(0, kLongestExplanation);
  return Message(response.origin, " answered HTTP ", response.status,
                 why.empty() ? "" : " (" + DumpJson(why) + ")");
}

std::string BareEtag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

absl::StatusOr<RemoteFile> ParseDescription(const HttpResponse& response,
                                            const std::string& revision, const std::string& name) {
  const auto either = [&](const char* linked, const char* plain) {
    return response.Header(response.headers.contains(linked) ? linked : plain);
  };
  const auto unusable = [&](const char* what, const std::string& value) {
    return absl::DataLossError(Message("the hub gave ", name, " the unusable ", what, " \"", value,
                                       "\". Check HF_ENDPOINT and any proxy."));
  };
  RemoteFile file{.name = name,
                  .commit = response.Header("x-repo-commit"),
                  .etag = BareEtag(either("x-linked-etag", "etag"))};
  const std::string size = either("x-linked-size", "content-length");
  if (!IsSha1(file.commit) || (IsSha1(revision) && file.commit != revision)) {
    return unusable("commit", file.commit);
  }
  if (!IsEtag(file.etag)) return unusable("etag", file.etag);
  if (!absl::SimpleAtoi(size, &file.size)) return unusable("size", size);
  return file;
}

absl::StatusOr<Listing> ParseListing(const std::string& text, const std::string& revision) {
  const Json json = ParseJson(text).value_or(Json());
  const Json* commit = FindMember(json, "sha");
  const Json* files = FindMember(json, "siblings");
  Listing listing = {.commit = commit && commit->is_string() ? commit->get<std::string>() : ""};
  if (!IsSha1(listing.commit) || (IsSha1(revision) && listing.commit != revision) || !files) {
    return absl::DataLossError(
        "the hub gave an unusable list of files. Check HF_ENDPOINT and any proxy.");
  }
  for (const Json& file : *files) {
    const Json* name = FindMember(file, "rfilename");
    if (name != nullptr && name->is_string() && IsContainedPath(name->get<std::string>())) {
      listing.names.push_back(name->get<std::string>());
    }
  }
  return listing;
}

// Makes `blob` end where the response's body starts.
absl::Status AlignWithBody(const HttpResponse& response, PartialBlob& blob) {
  if (response.status != 206) return blob.Clear();
  const std::string range = response.Header("content-range");
  if (range.starts_with(Message("bytes ", blob.size(), "-"))) return absl::OkStatus();
  RETURN_IF_ERROR(blob.Clear());
  return absl::AbortedError(Message("the hub sent the wrong range, \"", range, "\""));
}

absl::Status GiveUp(const absl::Status& status, const std::string& remark) {
  if (!absl::IsAborted(status)) return status;
  return absl::UnavailableError(Message(status.message(), remark));
}

}  // namespace

Client::Client(Settings settings, std::string repo)
    : settings_(std::move(settings)),
      repo_(std::move(repo)),
      origin_(Origin(settings_.endpoint)),
      http_(settings_.ca_file, settings_.ca_folder) {}

absl::StatusOr<RemoteFile> Client::DescribeFirst(const std::string& revision,
                                                 const std::string& name, Retries retries) {
  ASSIGN_OR_RETURN(const HttpResponse response, Head(revision, name, retries));
  if (response.Header("x-error-code") == "EntryNotFound") {
    return absl::FailedPreconditionError(
        Message("the repository has no ", name, ", so it is not a model in transformers' layout"));
  }
  if (IsMissingFile(response)) return Refusal(response, revision);
  return ParseDescription(response, revision, name);
}

absl::StatusOr<std::optional<RemoteFile>> Client::Describe(const std::string& commit,
                                                           const std::string& name) {
  ASSIGN_OR_RETURN(const HttpResponse response, Head(commit, name, Retries::kBounded));
  if (IsMissingFile(response)) return std::nullopt;
  return ParseDescription(response, commit, name);
}

absl::StatusOr<Listing> Client::List(const std::string& revision, Retries retries) {
  std::string text;
  const HttpRequest request = {
      .url =
          Message(settings_.endpoint, "/api/models/", repo_, "/revision/", PercentEncode(revision)),
      .timeout = settings_.metadata_timeout,
      .on_body = [&](const HttpResponse& /*response*/, std::string_view piece) {
        text += piece;
        return text.size() <= kMaxHubListingBytes
                   ? absl::OkStatus()
                   : absl::DataLossError(Message("the hub's list of files is over the limit of ",
                                                 FormatBytes(kMaxHubListingBytes)));
      }};
  const auto attempt = [&]() -> absl::Status {
    text.clear();
    ASSIGN_OR_RETURN(const HttpResponse response, SendFollowingRedirects(request));
    return response.ok() ? absl::OkStatus() : Refusal(response, revision);
  };
  RETURN_IF_ERROR(Attempt(attempt, retries));
  return ParseListing(text, revision);
}

absl::Status Client::Download(const RemoteFile& file, PartialBlob& blob) {
  return Retry([&] { return DownloadOnce(file, blob); }, [&] { return blob.size(); });
}

absl::StatusOr<std::string> Client::ReadRange(const RemoteFile& file, uint64_t offset,
                                              uint64_t count) {
  std::string bytes;
  uint64_t position = 0;  // In the body.
  HttpRequest request = {.url = FileUrl(file.commit, file.name),
                         .headers = {Message("Range: bytes=", offset, "-", offset + count - 1)},
                         .timeout = settings_.download_timeout};
  request.on_body = [&](const HttpResponse& response, std::string_view piece) {
    // A server may ignore the range and send the whole file.
    const uint64_t start = response.status == 206 ? 0 : offset;
    const uint64_t skipped = std::min<uint64_t>(start - std::min(start, position), piece.size());
    position += piece.size();
    bytes += piece.substr(skipped, count - bytes.size());
    return position > start + count ? absl::CancelledError() : absl::OkStatus();
  };
  const auto attempt = [&]() -> absl::Status {
    bytes.clear();
    position = 0;
    const absl::StatusOr<HttpResponse> response = SendFollowingRedirects(request);
    if (bytes.size() == count) return absl::OkStatus();
    RETURN_IF_ERROR(response.status());
    if (!response->ok()) return Refusal(*response, file.commit);
    return absl::AbortedError(
        Message("the download ended after ", bytes.size(), " of ", count, " bytes"));
  };
  RETURN_IF_ERROR(Attempt(attempt, Retries::kBounded));
  return bytes;
}

// Succeeds with a description or with the news that there is no such file.
absl::StatusOr<HttpResponse> Client::Head(const std::string& revision, const std::string& name,
                                          Retries retries) {
  HttpResponse response;
  const auto attempt = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(response, SendFollowingRedirects({.url = FileUrl(revision, name),
                                                       .timeout = settings_.metadata_timeout}));
    const bool answered = response.ok() || !response.redirect.empty() || IsMissingFile(response);
    if (!answered) return Refusal(response, revision);
    if (response.ok() && response.headers.contains("x-repo-commit") &&
        !response.headers.contains("x-linked-size") &&
        !response.headers.contains("content-length")) {
      ASSIGN_OR_RETURN(response.headers["content-length"],
                       MeasureFile(response.Header("x-repo-commit"), name));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Attempt(attempt, retries));
  return response;
}

// For a proxy that leaves the size out of its answers to HEAD.
absl::StatusOr<std::string> Client::MeasureFile(const std::string& revision,
                                                const std::string& name) {
  uint64_t received = 0;
  const HttpRequest request = {
      .url = FileUrl(revision, name),
      .headers = {"Range: bytes=0-0"},
      .timeout = settings_.download_timeout,
      .on_body = [&](const HttpResponse& /*response*/, std::string_view piece) {
        received += piece.size();
        return absl::OkStatus();
      }};
  ASSIGN_OR_RETURN(const HttpResponse response, SendFollowingRedirects(request));
  if (response.status == 416) return "0";
  if (!response.ok()) return Refusal(response, revision);
  const std::string range = response.Header("content-range");
  return response.status == 206 ? range.substr(range.rfind('/') + 1) : std::to_string(received);
}

// Starts at the hub each time, since the storage address that it hands out expires.
absl::Status Client::DownloadOnce(const RemoteFile& file, PartialBlob& blob) {
  if (blob.size() == file.size) return absl::OkStatus();
  HttpRequest request{.url = FileUrl(file.commit, file.name),
                      .timeout = settings_.download_timeout};
  if (blob.size() > 0) request.headers.push_back(Message("Range: bytes=", blob.size(), "-"));
  bool started = false;
  request.on_body = [&](const HttpResponse& response, std::string_view piece) {
    if (!std::exchange(started, true)) RETURN_IF_ERROR(AlignWithBody(response, blob));
    return blob.Append(piece);
  };
  ASSIGN_OR_RETURN(const HttpResponse response, SendFollowingRedirects(request));
  if (response.status == 416) {
    RETURN_IF_ERROR(blob.Clear());
    return absl::AbortedError("the hub refused to resume the download");
  }
  if (!response.ok()) return Refusal(response, file.commit);
  if (blob.size() == file.size) return absl::OkStatus();
  return absl::AbortedError(
      Message("the download ended after ", blob.size(), " of ", file.size, " bytes"));
}

absl::StatusOr<HttpResponse> Client::SendFollowingRedirects(HttpRequest request) {
  request.headers.emplace_back("Accept-Encoding: identity");
  retry_after_seconds_.reset();
  std::map<std::string, std::string> description;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    HttpRequest sent = request;
    if (!settings_.token.empty() && Origin(sent.url) == origin_) {
      sent.headers.push_back("Authorization: Bearer " + settings_.token);
    }
    ASSIGN_OR_RETURN(HttpResponse response, http_.Send(sent));
    retry_after_seconds_ = SecondsToWait(response);
    // A mirror may give these in its redirect, and leave the size to the storage host.
    for (const char* name : {"x-repo-commit", "x-linked-etag"}) {
      if (response.headers.contains(name)) description.emplace(name, response.Header(name));
    }
    response.headers.insert(description.begin(), description.end());
    if (response.redirect.empty() || (!request.on_body && DescribesLinkedFile(response))) {
      return response;
    }
    if (Origin(response.redirect).empty()) {
      return absl::UnavailableError(origin_ + " redirected to something other than http or https");
    }
    request.url = response.redirect;
  }
  return absl::UnavailableError(Message(origin_, " redirected over ", kMaxRedirects, " times"));
}

absl::Status Client::Attempt(const std::function<absl::Status()>& attempt, Retries retries) {
  return retries == Retries::kNone ? GiveUp(attempt(), "") : Retry(attempt, [] { return 0; });
}

// An attempt that takes `progress` further than ever starts the count again.
absl::Status Client::Retry(const std::function<absl::Status()>& attempt,
                           const std::function<uint64_t()>& progress) {
  uint64_t furthest = progress();
  for (int failures = 1;; ++failures) {
    absl::Status status = attempt();
    if (!absl::IsAborted(status)) return status;
    if (progress() > furthest) {
      furthest = progress();
      failures = 1;
    }
    if (failures == kMaxAttempts) return GiveUp(status, Message(" (", failures, " attempts)"));
    const double pause = retry_after_seconds_.value_or(kFirstPauseSeconds * (1 << (failures - 1)));
    if (pause > kMaxPauseSeconds) return GiveUp(status, Message(". Try again in ", pause, " s."));
    LogWarning(status.message(), "; trying again in ", pause, " s");
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
  }
}

absl::Status Client::Refusal(const HttpResponse& response, const std::string& revision) const {
  const std::string code = response.Header("x-error-code");
  const std::string answer = AnswerOf(response);
  const char* token_hint = settings_.token.empty()
                               ? "set HF_TOKEN to an access token that may read it."
                               : "check that your token is valid and may read it.";
  if (code == "GatedRepo") {
    return absl::PermissionDeniedError(Message("the model is gated. Accept its terms at ", origin_,
                                               "/", repo_, " and ", token_hint));
  }
  if (code == "RevisionNotFound") {
    return absl::NotFoundError(
        Message("the hub has no branch, tag or commit \"", revision, "\". Check --revision."));
  }
  if (code.empty() && response.origin != origin_ && !MayPass(response.status)) {
    return {response.status == 404 ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
            Message(answer, ". ", origin_, " redirects to that host, which gets no token. ",
                    "Check that any proxy or firewall lets it through.")};
  }
  if (code == "RepoNotFound" || response.status == 404) {
    return absl::NotFoundError(
        Message("no such folder, and ", origin_, " has no such model at revision \"", revision,
                "\". Check the spelling; if the model is private, ", token_hint));
  }
  if (response.status == 401 || response.status == 403) {
    return {response.status == 401 ? absl::StatusCode::kUnauthenticated
                                   : absl::StatusCode::kPermissionDenied,
            Message(answer, ". If the name is right, ", token_hint)};
  }
  if (response.status == 429) return absl::AbortedError(answer + ": too many requests");
  return MayPass(response.status) ? absl::AbortedError(answer) : absl::UnavailableError(answer);
}

std::string Client::FileUrl(const std::string& revision, const std::string& name) const {
  return Message(settings_.endpoint, "/", repo_, "/resolve/", PercentEncode(revision), "/",
                 PercentEncode(name, "/"));
}

}  // namespace sluice::hub
