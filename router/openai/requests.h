// Reads request bodies in OpenAI's shapes, with vLLM's further fields. Unknown fields are ignored;
// known ones that would change the answer and cannot be honoured are refused by name.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "router/generation/request.h"
#include "router/openai/fields.h"

namespace sluice {

// What only the shape of an HTTP reply depends on.
struct StreamOptions {
  bool include_usage = false;
};

absl::StatusOr<GenerationRequest> ParseChatRequest(std::string_view body, StreamOptions& options);
absl::StatusOr<GenerationRequest> ParseCompletionRequest(std::string_view body,
                                                         StreamOptions& options);

struct TokenizeRequest {
  PromptRequest prompt;
  bool return_token_strs = false;
};

absl::StatusOr<TokenizeRequest> ReadTokenizeRequest(Fields& fields);
absl::StatusOr<DetokenizeRequest> ParseDetokenizeRequest(std::string_view body);

}  // namespace sluice
