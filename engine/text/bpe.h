#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/base/token.h"
#include "engine/text/merge_table.h"
#include "engine/text/tokenizer_spec.h"
#include "engine/text/vocabulary.h"

namespace sluice {

// Byte-pair encoding of one word at a time. Without `allow_special`, special tokens count as absent
// from the vocabulary. Immutable and thread-safe.
class Bpe {
 public:
  // `vocabulary` must outlive the result.
  static absl::StatusOr<Bpe> Create(const BpeSpec& spec, const Vocabulary& vocabulary);

  // The token of a word that is not to be merged at all.
  std::optional<TokenId> FindWhole(std::string_view word, bool allow_special) const;

  // Writes the tokens of `word`, which is shorter than 2 GiB, and returns their count. `tokens` has
  // room for one a byte. What the vocabulary cannot spell becomes the unknown token, or is dropped
  // if there is none.
  size_t Merge(std::string_view word, bool allow_special, TokenId* tokens) const;

  // A lower bound on what Merge returns, at a small part of its cost.
  size_t FewestTokens(std::string_view word) const;

  // Whether the text up to one byte and the text from the next can be merged apart.
  bool NothingMergesOver(uint8_t left, uint8_t right) const { return !joins_[left << 8 | right]; }

  // Whether that holds before each space mark that follows another character.
  bool cuts_at_word_starts() const { return cuts_at_word_starts_; }

 private:
  explicit Bpe(const Vocabulary& vocabulary) : vocabulary_(&vocabulary) {}

  absl::Status IndexBytes(const BpeSpec& spec);
  absl::Status IndexMerges(const StringList& merges);
  void IndexJoins(const BpeSpec& spec, bool repeats_ids);
  void IndexLengths(const StringList& spellings);
  bool HasAllBytes() const;
  bool NothingMergesOverWordStarts(const StringList& merges) const;
  bool Allows(std::optional<TokenId> id, bool allow_special) const;
  size_t Spell(std::string_view word, bool allow_special, TokenId* tokens) const;

  const Vocabulary* vocabulary_;
  std::array<std::optional<TokenId>, 256> byte_ids_;   // In the byte alphabet, or the fallback.
  std::array<std::optional<TokenId>, 128> ascii_ids_;  // As characters.
  MergeTable merges_;
  std::bitset<256 * 256> joins_;
  std::array<bool, 256> always_spelled_{};  // The bytes that are never dropped or fused.
  size_t longest_token_ = 1;                // The most of those that one token can stand for.
  std::optional<TokenId> unknown_id_;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
  bool byte_level_ = false;
  bool cuts_at_word_starts_ = false;
};

}  // namespace sluice
