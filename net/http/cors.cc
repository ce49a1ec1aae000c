#include "net/http/cors.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/base/log.h"
#include "engine/base/status.h"
#include "engine/base/usage_error.h"

namespace sluice {
namespace {

using Words = std::vector<std::string>;

constexpr char kAll[] = "*";
constexpr char kPreflightSeconds[] = "600";
constexpr char kAskedMethod[] = "access-control-request-method";
constexpr char kAskedHeaders[] = "access-control-request-headers";
// A browser asks about these too when their value is unusual, as "application/json" is.
constexpr std::string_view kSafelistedHeaders[] = {"accept", "accept-language", "content-language",
                                                   "content-type"};

bool Holds(const auto& list, std::string_view word) {
  return std::ranges::find(list, word) != std::end(list);
}

bool Allows(const Words& list, std::string_view word) {
  return list.empty() || Holds(list, kAll) || Holds(list, word);
}

bool IsMadeOf(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return absl::ascii_isalnum(c) || punctuation.find(c) != punctuation.npos;
  });
}

// What HTTP calls a token: the name of a method or a header.
bool IsName(std::string_view text) { return IsMadeOf(text, "!#$%&'*+-.^_`|~"); }

// Pages without an origin of their own, such as files, send "null".
bool IsOrigin(std::string_view text) {
  const size_t scheme_end = text.find("://");
  if (scheme_end == text.npos) return text == "null";
  return IsMadeOf(text.substr(0, scheme_end), "+-.") &&
         IsMadeOf(text.substr(scheme_end + 3), "-._:[]");
}

Words SplitAtCommas(std::string_view text) {
  Words items = absl::StrSplit(std::string(text), ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

std::string_view Without(std::string_view text, char first, char last) {
  const bool enclosed = text.size() >= 2 && text.front() == first && text.back() == last;
  return enclosed ? text.substr(1, text.size() - 2) : text;
}

// No item holds a comma or a quote, so a JSON list needs no parser.
Words ItemsOf(const Words& values) {
  Words items;
  for (const std::string& value : values) {
    for (const std::string& item : SplitAtCommas(Without(value, '[', ']'))) {
      items.emplace_back(Without(Without(item, '"', '"'), '\'', '\''));
    }
  }
  return items;
}

absl::Status NormalizeOrigin(std::string& origin) {
  if (origin.ends_with('/')) origin.pop_back();
  if (origin != kAll && !IsOrigin(origin)) {
    return UsageError("--allowed-origins: \"", origin,
                      "\" is not an origin. Give a scheme, a whole host name and any port, as "
                      "in https://chat.example.com or http://localhost:3000, or * for all.");
  }
  absl::AsciiStrToLower(&origin);
  if ((origin.starts_with("http://") && origin.ends_with(":80")) ||
      (origin.starts_with("https://") && origin.ends_with(":443"))) {
    origin.erase(origin.rfind(':'));
  }
  return absl::OkStatus();
}

absl::Status NormalizeNames(const char* flag, void (*fold_case)(std::string*), Words& names) {
  for (std::string& name : names) {
    if (!IsName(name)) return UsageError(flag, ": \"", name, "\" is not a name in HTTP.");
    fold_case(&name);
  }
  return absl::OkStatus();
}

}  // namespace

Flags CorsFlags(CorsOptions& options) {
  return {
      {"--allowed-origins", &options.origins,
       "Turns CORS on for pages from these origins, or * for all; words or a JSON list"},
      {"--allowed-methods", &options.methods, "The methods that they may use (default: all)"},
      {"--allowed-headers", &options.headers, "The headers that they may send (default: all)"},
      {"--allow-credentials", &options.credentials,
       "Lets them send the browser's cookies and client certificates"},
  };
}

absl::StatusOr<CorsOptions> NormalizeCorsOptions(const CorsOptions& given) {
  CorsOptions options = {ItemsOf(given.origins), ItemsOf(given.methods), ItemsOf(given.headers),
                         given.credentials};
  for (std::string& origin : options.origins) RETURN_IF_ERROR(NormalizeOrigin(origin));
  RETURN_IF_ERROR(NormalizeNames("--allowed-methods", absl::AsciiStrToUpper, options.methods));
  RETURN_IF_ERROR(NormalizeNames("--allowed-headers", absl::AsciiStrToLower, options.headers));
  if (options.origins.empty() &&
      (options.credentials || !options.methods.empty() || !options.headers.empty())) {
    LogWarning("CORS stays off: its other flags have no effect without --allowed-origins");
  }
  if (options.credentials && Holds(options.origins, kAll)) {
    LogWarning(
        "--allow-credentials with --allowed-origins '*' lets any web page use its visitor's "
        "cookies and client certificates here");
  }
  return options;
}

CorsHandler::CorsHandler(CorsOptions options, std::string exposed_headers, HttpHandler& routes)
    : options_(std::move(options)),
      exposed_headers_(std::move(exposed_headers)),
      same_for_all_(Holds(options_.origins, kAll) && !options_.credentials),
      routes_(routes) {}

void CorsHandler::Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) {
  if (IsPreflight(request)) return responder->Send(AnswerPreflight(request));
  routes_.Handle(std::move(request), std::move(responder));
}

HttpResponse CorsHandler::Refusal(int status, std::string_view message) const {
  return routes_.Refusal(status, message);
}

// Vary goes on answers to requests without an origin too, or a cache could give those to a page.
HttpHeaders CorsHandler::HeadersFor(const HttpRequest& request) const {
  if (options_.origins.empty() || IsPreflight(request)) return {};
  HttpHeaders headers = Grant(request.Header("origin"));
  if (!headers.empty()) headers.emplace_back("Access-Control-Expose-Headers", exposed_headers_);
  if (!same_for_all_) headers.emplace_back("Vary", "Origin");
  return headers;
}

bool CorsHandler::IsPreflight(const HttpRequest& request) const {
  return !options_.origins.empty() && request.method == "OPTIONS" &&
         !request.Header("origin").empty() && !request.Header(kAskedMethod).empty();
}

// It names what was asked for, since "*" covers neither Authorization nor a request with
// credentials.
HttpResponse CorsHandler::AnswerPreflight(const HttpRequest& request) const {
  HttpResponse response;
  if (const absl::Status allowed = CheckPreflight(request); !allowed.ok()) {
    response = Refusal(403, std::string(allowed.message()));
  } else {
    response.headers = Grant(request.Header("origin"));
    response.headers.emplace_back("Access-Control-Allow-Methods", request.Header(kAskedMethod));
    if (const Words names = SplitAtCommas(request.Header(kAskedHeaders)); !names.empty()) {
      response.headers.emplace_back("Access-Control-Allow-Headers", absl::StrJoin(names, ", "));
    }
    response.headers.emplace_back("Access-Control-Max-Age", kPreflightSeconds);
  }
  response.headers.emplace_back(
      "Vary", "Origin, Access-Control-Request-Method, Access-Control-Request-Headers");
  return response;
}

absl::Status CorsHandler::CheckPreflight(const HttpRequest& request) const {
  const std::string_view origin = request.Header("origin");
  if (Grant(origin).empty()) {
    return InvalidArgument("The origin ", origin, " is not among --allowed-origins.");
  }
  const std::string_view method = request.Header(kAskedMethod);
  if (!IsName(method) || !Allows(options_.methods, method)) {
    return InvalidArgument("The method ", method, " is not among --allowed-methods.");
  }
  for (std::string& name : SplitAtCommas(request.Header(kAskedHeaders))) {
    absl::AsciiStrToLower(&name);
    if (IsName(name) && (Allows(options_.headers, name) || Holds(kSafelistedHeaders, name)))
      continue;
    return InvalidArgument("The header ", name, " is not among --allowed-headers.");
  }
  return absl::OkStatus();
}

// Empty if the origin is not allowed.
HttpHeaders CorsHandler::Grant(std::string_view origin) const {
  if (same_for_all_) return {{"Access-Control-Allow-Origin", kAll}};
  if (!IsOrigin(origin) || !Allows(options_.origins, origin)) return {};
  HttpHeaders headers = {{"Access-Control-Allow-Origin", std::string(origin)}};
  if (options_.credentials) headers.emplace_back("Access-Control-Allow-Credentials", "true");
  return headers;
}

}  // namespace sluice
