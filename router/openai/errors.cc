#include "router/openai/errors.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "router/excerpt.h"
#include "router/generation/overload.h"
#include "router/openai/json_writer.h"

namespace sluice {
namespace {

int HttpStatusOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kUnavailable:
      return 503;
    case absl::StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

// A message about a field starts with its name; the others start with a capital letter.
std::string_view FieldOf(std::string_view message) {
  return message.substr(0, message.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"));
}

// The codes that clients branch on.
std::string_view CodeOf(const absl::Status& status, std::string_view message) {
  if (absl::IsNotFound(status)) return "model_not_found";
  if (absl::IsUnauthenticated(status)) return "invalid_api_key";
  if (message.find("maximum context length") != message.npos) return "context_length_exceeded";
  return {};
}

std::string_view TypeOf(int http_status) {
  if (http_status == 429) return "rate_limit_error";
  return http_status < 500 ? "invalid_request_error" : "server_error";
}

HttpResponse Error(int http_status, std::string_view message, std::string_view field,
                   std::string_view code) {
  if (http_status == 429) code = "server_overloaded";
  JsonWriter json;
  json.BeginObject().Key("error").BeginObject().Key("message").String(message);
  json.Key("type").String(TypeOf(http_status));
  field.empty() ? json.Key("param").Null() : json.Key("param").String(field);
  code.empty() ? json.Key("code").Null() : json.Key("code").String(code);
  return JsonResponse(http_status, json.EndObject().EndObject().Take());
}

}  // namespace

HttpResponse JsonResponse(int http_status, std::string json) {
  return {http_status, {{"Content-Type", "application/json"}}, std::move(json)};
}

HttpResponse ErrorResponse(const absl::Status& status) {
  const std::string message(status.message());
  HttpResponse response =
      Error(HttpStatusOf(status), message, FieldOf(message), CodeOf(status, message));
  if (absl::IsUnauthenticated(status)) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (const auto wait = RetryAfter(status)) {
    response.headers.emplace_back("Retry-After", std::to_string(wait->count()));
  }
  return response;
}

HttpResponse ErrorResponse(int http_status, std::string_view message) {
  return Error(http_status, message, {}, {});
}

HttpResponse WrongMethodResponse(const HttpRequest& request, std::string_view allowed) {
  HttpResponse response = ErrorResponse(405, Message(Excerpt(request.path), " takes ", allowed,
                                                     ", not ", Excerpt(request.method), "."));
  response.headers.emplace_back("Allow", allowed);
  return response;
}

}  // namespace sluice
