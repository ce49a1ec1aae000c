#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "router/generation/request.h"
#include "router/generation/valid_request.h"
#include "router/pool/catalog.h"

namespace sluice {

struct TokenizedPrompt {
  std::shared_ptr<const ServedModel> model;
  std::vector<TokenId> ids;
};

// Finds a request's model, renders, tokenizes and checks it. That can be slow, so keep it off the
// loop. An error about a field starts with the field's name. Thread-safe.
class Validator {
 public:
  struct Options {
    std::string default_system_prompt;
    bool trust_special_tokens = false;
  };

  Validator(const Catalog& catalog, Options options);

  absl::StatusOr<ValidRequest> Validate(GenerationRequest request) const;

  // `request` holds a conversation or one prompt, of any length.
  absl::StatusOr<TokenizedPrompt> Tokenize(PromptRequest request) const;

  absl::StatusOr<std::string> Detokenize(const DetokenizeRequest& request) const;

 private:
  absl::StatusOr<std::vector<std::vector<TokenId>>> Encode(PromptRequest& request,
                                                           const ServedModel& model) const;
  absl::StatusOr<MarkedText> Render(ChatInput& chat, const ServedModel& model) const;

  const Catalog& catalog_;
  const Options options_;
};

}  // namespace sluice
