#include "tools/client/http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_map>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/check.h"
#include "engine/base/files.h"
#include "engine/base/status.h"
#include "tools/client/replies.h"

namespace sluice {
namespace {

constexpr size_t kMaxKeptBodyBytes = 4 << 20;
constexpr HttpClient::Seconds kTick(0.1);

using HeaderList = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

HeaderList MakeHeaders(const std::string& api_key) {
  curl_slist* list = curl_slist_append(nullptr, "Content-Type: application/json");
  // Otherwise libcurl waits for "100 Continue" before it sends a long prompt.
  list = curl_slist_append(list, "Expect:");
  if (!api_key.empty()) {
    list = curl_slist_append(list, ("Authorization: Bearer " + api_key).c_str());
  }
  return {list, curl_slist_free_all};
}

std::string RootOf(std::string url) {
  constexpr std::string_view kVersion = "/v1";
  while (url.ends_with('/')) url.pop_back();
  if (url.ends_with(kVersion)) url.resize(url.size() - kVersion.size());
  return url;
}

// One request and its reply.
class Exchange {
 public:
  Exchange(const HttpClient::Options& options, const HeaderList& headers, const std::string& path,
           const std::string& body, HttpClient::OnBytes on_bytes, HttpClient::OnEnd on_end)
      : curl_(curl_easy_init(), curl_easy_cleanup),
        on_bytes_(std::move(on_bytes)),
        on_end_(std::move(on_end)) {
    SLUICE_CHECK(curl_ != nullptr);
    curl_easy_setopt(handle(), CURLOPT_URL, (RootOf(options.url) + path).c_str());
    curl_easy_setopt(handle(), CURLOPT_HTTPHEADER, headers.get());
    if (!body.empty()) curl_easy_setopt(handle(), CURLOPT_COPYPOSTFIELDS, body.c_str());
    curl_easy_setopt(handle(), CURLOPT_PROXY, "");
    curl_easy_setopt(handle(), CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle(), CURLOPT_TIMEOUT_MS, std::lround(options.timeout.count() * 1000));
    SetPem(CURLOPT_CAINFO_BLOB, options.tls.authorities);
    SetPem(CURLOPT_SSLCERT_BLOB, options.tls.certificate_chain);
    SetPem(CURLOPT_SSLKEY_BLOB, options.tls.private_key);
    if (!options.tls.authorities.empty()) curl_easy_setopt(handle(), CURLOPT_CAPATH, nullptr);
    curl_easy_setopt(handle(), CURLOPT_WRITEFUNCTION, OnBody);
    curl_easy_setopt(handle(), CURLOPT_WRITEDATA, this);
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  CURL* handle() const { return curl_.get(); }

  void End(CURLcode result) {
    std::string failure = Failure(result);
    on_end_({status(), std::move(body_), std::move(failure)});
  }

 private:
  void SetPem(CURLoption option, std::string pem) const {
    curl_blob blob = {pem.data(), pem.size(), CURL_BLOB_COPY};
    if (!pem.empty()) curl_easy_setopt(handle(), option, &blob);
  }

  static size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
    return static_cast<Exchange*>(context)->Receive({data, size}) ? size : 0;
  }

  bool Receive(std::string_view bytes) {
    if (!on_bytes_ || status() != 200) return body_.append(bytes).size() <= kMaxKeptBodyBytes;
    stream_status_ = on_bytes_(bytes);
    return stream_status_.ok();
  }

  std::string Failure(CURLcode result) const {
    if (!stream_status_.ok()) return std::string(stream_status_.message());
    if (status() != 0 && status() != 200) {
      return Message("HTTP ", status(), ": ", DescribeError(body_));
    }
    if (body_.size() > kMaxKeptBodyBytes)
      return "the reply is over " + FormatBytes(kMaxKeptBodyBytes);
    if (result == CURLE_OPERATION_TIMEDOUT) return "no whole answer within --timeout";
    if (result != CURLE_OK) return Message("connection failed: ", curl_easy_strerror(result));
    return "";
  }

  int status() const {
    long code = 0;
    curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  std::unique_ptr<CURL, void (*)(CURL*)> curl_;
  HttpClient::OnBytes on_bytes_;
  HttpClient::OnEnd on_end_;
  absl::Status stream_status_;
  std::string body_;
};

}  // namespace

struct HttpClient::State {
  Options options;
  HeaderList headers = MakeHeaders(options.api_key);
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi{curl_multi_init(), curl_multi_cleanup};
  std::unordered_map<CURL*, std::unique_ptr<Exchange>> open;
};

HttpClient::HttpClient(Options options) : state_(new State{std::move(options)}) {}

HttpClient::~HttpClient() { CancelAll(); }

void HttpClient::Start(const std::string& path, const std::string& body, OnBytes on_bytes,
                       OnEnd on_end) {
  auto exchange = std::make_unique<Exchange>(state_->options, state_->headers, path, body,
                                             std::move(on_bytes), std::move(on_end));
  CURL* handle = exchange->handle();
  SLUICE_CHECK(curl_multi_add_handle(state_->multi.get(), handle) == CURLM_OK);
  state_->open[handle] = std::move(exchange);
}

int HttpClient::Poll(Seconds patience) {
  CURLM* multi = state_->multi.get();
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(patience).count();
  curl_multi_poll(multi, nullptr, 0, static_cast<int>(milliseconds), nullptr);
  int unused = 0;
  curl_multi_perform(multi, &unused);
  int ended = 0;
  while (const CURLMsg* message = curl_multi_info_read(multi, &unused)) {
    const CURLcode result = message->data.result;
    const auto entry = state_->open.extract(message->easy_handle);
    curl_multi_remove_handle(multi, entry.key());
    entry.mapped()->End(result);
    ++ended;
  }
  return ended;
}

void HttpClient::CancelAll() {
  for (const auto& [handle, exchange] : state_->open) {
    curl_multi_remove_handle(state_->multi.get(), handle);
  }
  state_->open.clear();
}

HttpClient::Outcome HttpClient::Fetch(const std::string& path, const std::string& body,
                                      const std::function<bool()>& interrupted) {
  std::optional<Outcome> result;
  Start(path, body, nullptr, [&](Outcome outcome) { result = std::move(outcome); });
  while (!result && !(interrupted && interrupted())) Poll(kTick);
  if (result) return *std::move(result);
  CancelAll();
  return {.failure = "interrupted"};
}

absl::Status CheckApiKey(const std::string& key) {
  if (std::ranges::all_of(key, absl::ascii_isprint)) return absl::OkStatus();
  return InvalidArgument("--api-key must be printable ASCII on one line");
}

}  // namespace sluice
