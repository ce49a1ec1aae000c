#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "engine/base/token.h"
#include "engine/text/bpe.h"
#include "engine/text/word_cache.h"
#include "engine/text/words.h"

namespace sluice {

// Turns one text's words into tokens, merging only those that the cache does not hold.
class WordEncoder {
 public:
  // `cache` must have been used with no other `bpe`. Words are ignored once it is certain that
  // there are more than `most_tokens`.
  WordEncoder(const Bpe& bpe, WordCache& cache, size_t text_bytes, size_t most_tokens)
      : bpe_(bpe),
        cache_(cache),
        most_tokens_(most_tokens),
        tokens_(std::min(text_bytes / 3, most_tokens)) {}

  // For the words that follow.
  void set_allow_special(bool allow) { allow_special_ = allow; }

  void AddWords(const Words& words);
  void AddToken(TokenId id);
  void AddTokens(std::span<const TokenId> ids) {
    for (const TokenId id : ids) AddToken(id);
  }

  // OutOfRange if there are more than `most_tokens`.
  absl::Status CheckCount() const;

  std::vector<TokenId> Finish() &&;

 private:
  // A word may be a token that merging would not reach, and a part of a word may not.
  enum Extent : uint8_t { kPart, kWhole };

  void LookUp(const Words& words, Extent extent);
  void Compute(const Words& words, size_t index, Extent extent);
  bool AddParts(const Words& words, size_t index);
  void AddMarkedWords(std::string_view text);
  TokenId* RoomFor(size_t count);
  bool has_too_many() const { return count_ > most_tokens_ || skipped_a_word_; }

  const Bpe& bpe_;
  WordCache& cache_;
  size_t most_tokens_;
  bool skipped_a_word_ = false;  // It alone had too many.
  bool allow_special_ = false;
  std::vector<TokenId> tokens_;  // The first `count_`, then room for more.
  size_t count_ = 0;
};

}  // namespace sluice
