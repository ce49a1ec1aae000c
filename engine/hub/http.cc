#include "engine/hub/http.h"

#include <curl/curl.h>

#include <array>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "engine/base/check.h"
#include "engine/base/status.h"

namespace sluice::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr long kConnectTimeoutSeconds = 30;
constexpr long kReceiveBufferBytes = 512 << 10;
constexpr size_t kMaxIgnoredBodyBytes = 1 << 20;

struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response;
  absl::Status failure;  // Why a callback stopped the transfer.
  size_t ignored_bytes = 0;
  Clock::time_point last_heard = Clock::now();
};

size_t OnHeader(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const std::string line(data, size);
  if (line.starts_with("HTTP/")) {
    long status = 0;
    curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &status);
    transfer.response = {.status = static_cast<int>(status)};
  } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
    transfer.response.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
        std::string(absl::StripAsciiWhitespace(line.substr(colon + 1)));
  }
  return size;
}

size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (transfer.response.ok()) {
    transfer.failure = transfer.request.on_body(transfer.response, {data, size});
    transfer.last_heard = Clock::now();
  } else if (transfer.ignored_bytes < kMaxIgnoredBodyBytes) {
    transfer.ignored_bytes += size;
  } else {
    transfer.failure = absl::AbortedError(Message(Origin(transfer.request.url), " answered HTTP ",
                                                  transfer.response.status, " without end"));
  }
  return transfer.failure.ok() ? size : 0;
}

// libcurl calls this about once a second even while nothing arrives.
int OnTick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  if (Clock::now() - transfer.last_heard < transfer.request.timeout) return 0;
  transfer.failure = absl::AbortedError(Message(Origin(transfer.request.url), " sent nothing for ",
                                                transfer.request.timeout.count(), " s"));
  return 1;
}

absl::Status TransportError(CURLcode code, const std::string& url, const std::string& detail) {
  const std::string text = Message("the connection to ", Origin(url),
                                   " failed: ", detail.empty() ? curl_easy_strerror(code) : detail);
  constexpr std::string_view kCertificateHint =
      ". Set REQUESTS_CA_BUNDLE to a file of the certificates to trust.";
  switch (code) {
    case CURLE_SSL_CACERT_BADFILE:
      return InvalidArgument(text, kCertificateHint);
    case CURLE_PEER_FAILED_VERIFICATION:
      return absl::UnavailableError(Message(text, kCertificateHint));
    default:
      return absl::AbortedError(text);
  }
}

std::string UrlPart(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, CURLU_NO_DEFAULT_PORT) != CURLUE_OK) return "";
  const absl::Cleanup free_text = [text] { curl_free(text); };
  return absl::AsciiStrToLower(text);
}

}  // namespace

std::string HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(const std::string& ca_file, const std::string& ca_folder)
    : curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  SLUICE_CHECK(curl != nullptr);
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "sluice");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectTimeoutSeconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnTick);
  if (!ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file.c_str());
  if (!ca_folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, ca_folder.c_str());
}

absl::StatusOr<HttpResponse> HttpClient::Send(const HttpRequest& request) {
  CURL* curl = curl_.get();
  Transfer transfer{.curl = curl, .request = request};
  std::array<char, CURL_ERROR_SIZE> detail = {};
  curl_slist* headers = nullptr;
  for (const std::string& header : request.headers) {
    headers = curl_slist_append(headers, header.c_str());
  }
  // The handle outlives these locals, so it must let go of them.
  const absl::Cleanup detach = [&] {
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, nullptr);
    curl_slist_free_all(headers);
  };
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, request.on_body ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
    curl_easy_setopt(curl, option, &transfer);
  }

  const CURLcode code = curl_easy_perform(curl);
  RETURN_IF_ERROR(transfer.failure);
  if (code != CURLE_OK) return TransportError(code, request.url, detail.data());
  transfer.response.origin = Origin(request.url);
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) transfer.response.redirect = redirect;
  return std::move(transfer.response);
}

std::string Origin(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const std::string scheme = UrlPart(parsed.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  const std::string port = UrlPart(parsed.get(), CURLUPART_PORT);
  return Message(scheme, "://", UrlPart(parsed.get(), CURLUPART_HOST), port.empty() ? "" : ":",
                 port);
}

std::string PercentEncode(std::string_view text, std::string_view keep) {
  const std::string plain = Message("-._~", keep);
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || plain.find(c) != std::string::npos) {
      encoded.push_back(c);
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

}  // namespace sluice::hub
