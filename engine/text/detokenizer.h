#pragma once

#include <memory>
#include <span>
#include <string>

#include "engine/base/token.h"
#include "engine/text/tokenizer.h"

namespace sluice {

// Turns one sequence's tokens into text as they arrive. Every piece is valid UTF-8, and the pieces
// of Push and Flush, joined, equal Tokenizer::Decode of the pushed ids. Not thread-safe.
class Detokenizer {
 public:
  // `context` is the ids that come before the first pushed one, usually the prompt. None of their
  // text is returned, and byte-level tokens read the same after any context.
  Detokenizer(std::shared_ptr<const Tokenizer> tokenizer, std::span<const TokenId> context,
              bool skip_special_tokens);

  // The text that `id` completes. The bytes of an unfinished character are held back.
  std::string Push(TokenId id);

  // Ends the text: U+FFFD if a character was left unfinished, else nothing.
  std::string Flush();

 private:
  std::shared_ptr<const Tokenizer> tokenizer_;
  bool skip_special_tokens_;
  std::string held_;
};

}  // namespace sluice
