#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/token.h"
#include "engine/text/marked_text.h"

namespace sluice {

// Byte-level or SentencePiece-style BPE, giving the ids and the text that Hugging Face `tokenizers`
// gives for the same tokenizer.json. The file's truncation and padding are ignored. Immutable and
// thread-safe.
class Tokenizer {
 public:
  // Refuses, by name, any part of the file that it cannot follow.
  static absl::StatusOr<std::shared_ptr<const Tokenizer>> FromJson(std::string_view tokenizer_json);

  ~Tokenizer();

  // Names of special tokens in `text` become those tokens. `add_special_tokens` adds what the
  // post-processor asks for, such as a BOS. Text that is not UTF-8 is an error. A text of more than
  // `most_tokens` is OutOfRange, which nothing else is, and the rest of it is not merged.
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text, bool add_special_tokens,
                                              size_t most_tokens = SIZE_MAX) const;

  // For a rendered chat: adds nothing, and no byte of a plain range helps to spell a special
  // token. The ranges' edges do not otherwise affect the ids.
  absl::StatusOr<std::vector<TokenId>> Encode(const MarkedText& text,
                                              size_t most_tokens = SIZE_MAX) const;

  // Valid UTF-8: broken sequences become U+FFFD. Ids beyond the tokenizer decode to nothing.
  std::string Decode(std::span<const TokenId> ids, bool skip_special_tokens) const;

  // The bytes that a token stands for, which may be part of a character. Empty beyond the
  // tokenizer. The view lives as long as the tokenizer.
  std::string_view TokenBytes(TokenId id) const;

  // The token as the vocabulary spells it: "Ġworld" for " world". Empty beyond the tokenizer.
  std::string_view Spelling(TokenId id) const;

  // The token that has this spelling.
  std::optional<TokenId> FindSpelling(std::string_view spelling) const;

  bool IsSpecial(TokenId id) const;

  // Whether a space that starts a whole text is left out of it, being the one that SentencePiece
  // puts before the first word.
  bool drops_first_space() const;

  // The highest id plus one. A model may have more logits than this.
  int size() const;

 private:
  struct Pipeline;

  explicit Tokenizer(std::unique_ptr<const Pipeline> pipeline);

  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace sluice
