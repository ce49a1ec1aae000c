// Responses with a JSON body, and errors in OpenAI's shape.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "net/http/message.h"

namespace sluice {

HttpResponse JsonResponse(int http_status, std::string json);

HttpResponse ErrorResponse(const absl::Status& status);

// For what has no absl::StatusCode: a wrong path or method, an oversized body.
HttpResponse ErrorResponse(int http_status, std::string_view message);

HttpResponse WrongMethodResponse(const HttpRequest& request, std::string_view allowed);

}  // namespace sluice
