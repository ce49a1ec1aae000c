// The bodies of /tokenize and /detokenize. Keep them off the loop.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "router/generation/validator.h"

namespace sluice {

// llama.cpp's request has `content`, and vLLM's `prompt` or `messages`.
absl::StatusOr<std::string> TokenizeJson(std::string_view body, const Validator& validator);

// vLLM's clients read `prompt`, and llama.cpp's `content`.
absl::StatusOr<std::string> DetokenizeJson(std::string_view body, const Validator& validator);

}  // namespace sluice
