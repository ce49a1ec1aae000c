// Blocking HTTP requests, one hop at a time: the caller decides which redirects to follow and
// what to send along.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace sluice::hub {

struct HttpResponse {
  std::string origin;  // Of the server that answered.
  int status = 0;
  std::map<std::string, std::string> headers;  // Names in lower case.
  std::string redirect;                        // An absolute address, or empty.

  bool ok() const { return status / 100 == 2; }
  // Empty if absent.
  std::string Header(const std::string& name) const;
};

// Receives each piece of a successful response's body. Its error ends the request.
using BodySink = std::function<absl::Status(const HttpResponse&, std::string_view piece)>;

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;         // "Name: value".
  std::chrono::duration<double> timeout{};  // The longest silence.
  BodySink on_body;                         // Without one the method is HEAD.
};

// Keeps connections open between requests. Not thread-safe.
class HttpClient {
 public:
  // Empty paths leave the system's certificates in use.
  HttpClient(const std::string& ca_file, const std::string& ca_folder);

  // Fails with Aborted where another try may succeed.
  absl::StatusOr<HttpResponse> Send(const HttpRequest& request);

 private:
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// "https://host" or "https://host:port". Empty unless `url` is a valid http or https address.
std::string Origin(const std::string& url);

// Leaves only unreserved characters and those in `keep` as they are.
std::string PercentEncode(std::string_view text, std::string_view keep = "");

}  // namespace sluice::hub
