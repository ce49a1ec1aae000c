// Cross-origin resource sharing, as the Fetch standard defines it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/flags.h"
#include "net/http/message.h"

namespace sluice {

// "*" in a list allows everything. Without origins CORS is off; without methods or headers, all are
// allowed.
struct CorsOptions {
  std::vector<std::string> origins;
  std::vector<std::string> methods;
  std::vector<std::string> headers;
  bool credentials = false;
};

// The flags that fill `options`, which must outlive them.
Flags CorsFlags(CorsOptions& options);

// Takes apart values such as `["a", "b"]` and `a,b`, and spells each item as a browser does. Errors
// name the flag.
absl::StatusOr<CorsOptions> NormalizeCorsOptions(const CorsOptions& given);

// Answers preflights itself, and adds CORS headers to the answers of `routes`. While CORS is off it
// only passes requests on.
class CorsHandler : public HttpHandler {
 public:
  // `options` are normalized. Pages may read the `exposed_headers`, a list with commas.
  CorsHandler(CorsOptions options, std::string exposed_headers, HttpHandler& routes);

  void Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) override;
  HttpResponse Refusal(int status, std::string_view message) const override;
  HttpHeaders HeadersFor(const HttpRequest& request) const override;
  bool AnswersWhenFull(const HttpRequest& request) const override {
    return routes_.AnswersWhenFull(request);
  }

 private:
  bool IsPreflight(const HttpRequest& request) const;
  HttpResponse AnswerPreflight(const HttpRequest& request) const;
  absl::Status CheckPreflight(const HttpRequest& request) const;
  HttpHeaders Grant(std::string_view origin) const;

  const CorsOptions options_;
  const std::string exposed_headers_;
  const bool same_for_all_;  // Every answer says "*", whatever its request's origin.
  HttpHandler& routes_;
};

}  // namespace sluice
