#include "router/openai/errors.h"

#include <algorithm>
#include <utility>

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

HttpResponse Error(int http_status, std::string_view message, std::string_view field,
                   std::string_view code) {
  JsonWriter json;
  json.BeginObject().Key("error").BeginObject().Key("message").String(message);
  json.Key("type").String(http_status < 500 ? "invalid_request_error" : "server_error");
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
  return response;
}

HttpResponse ErrorResponse(int http_status, std::string_view message) {
  return Error(http_status, message, {}, {});
}

}  // namespace sluice
