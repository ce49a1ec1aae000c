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

struct RenderedChat {
  std::shared_ptr<const ServedModel> model;
  std::string text;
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

  // `request` holds a conversation.
  absl::StatusOr<RenderedChat> RenderChat(PromptRequest request) const;

  absl::StatusOr<std::string> Detokenize(const DetokenizeRequest& request) const;

  const Catalog& catalog() const { return catalog_; }

 private:
  // Fills in the prompt's ids and the plan of its answer.
  absl::Status PrepareChat(GenerationRequest& request, ValidRequest& valid) const;
  absl::StatusOr<MarkedText> Render(PromptRequest& request, const ServedModel& model) const;
  absl::StatusOr<std::vector<TokenId>> EncodeChat(MarkedText text, const PromptRequest& request,
                                                  const Tokenizer& tokenizer,
                                                  size_t most_tokens = SIZE_MAX) const;

  const Catalog& catalog_;
  const Options options_;
};

}  // namespace sluice
