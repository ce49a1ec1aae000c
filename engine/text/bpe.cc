#include "engine/text/bpe.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/piece_alphabet.h"
#include "engine/text/utf8.h"

namespace sluice {
namespace {

bool HasRepeats(const std::vector<TokenId>& ids, size_t bound) {
  std::vector<bool> seen(bound);
  for (const TokenId id : ids) {
    if (seen[id]) return true;
    seen[id] = true;
  }
  return false;
}

}  // namespace

absl::StatusOr<Bpe> Bpe::Create(const BpeSpec& spec, const Vocabulary& vocabulary) {
  Bpe bpe(vocabulary);
  bpe.fuse_unknown_ = spec.fuse_unknown;
  bpe.ignore_merges_ = spec.ignore_merges;
  bpe.byte_level_ = spec.byte_level;
  RETURN_IF_ERROR(bpe.IndexBytes(spec));
  RETURN_IF_ERROR(bpe.IndexMerges(spec.merges));
  // If spellings share an id, a token's spelling does not tell what was merged into it.
  const bool repeats_ids = HasRepeats(spec.ids, vocabulary.size());
  bpe.IndexJoins(spec, repeats_ids);
  if (!repeats_ids) bpe.IndexLengths(spec.spellings);
  bpe.cuts_at_word_starts_ = bpe.NothingMergesOverWordStarts(spec.merges);
  return bpe;
}

absl::Status Bpe::IndexBytes(const BpeSpec& spec) {
  for (size_t byte = 0; byte < byte_ids_.size() && (spec.byte_level || spec.byte_fallback);
       ++byte) {
    byte_ids_[byte] = vocabulary_->FindInModel(
        spec.byte_level ? SpellBytes(std::string(1, static_cast<char>(byte)))
                        : SpellByteToken(byte));
  }
  for (size_t code = 0; code < ascii_ids_.size(); ++code) {
    ascii_ids_[code] = vocabulary_->FindInModel(std::string(1, static_cast<char>(code)));
  }
  if (HasAllBytes() || !spec.unknown_token) return absl::OkStatus();
  unknown_id_ = vocabulary_->FindInModel(*spec.unknown_token);
  if (unknown_id_) return absl::OkStatus();
  return InvalidArgument("model.unk_token \"", *spec.unknown_token, "\" is not in model.vocab");
}

absl::Status Bpe::IndexMerges(const StringList& merges) {
  merges_.Reserve(merges.size() / 2);
  std::string joined;
  for (size_t rank = 0; rank < merges.size() / 2; ++rank) {
    const std::string_view left = merges[2 * rank];
    const std::string_view right = merges[2 * rank + 1];
    joined.assign(left).append(right);
    const std::optional<TokenId> left_id = vocabulary_->FindInModel(left);
    const std::optional<TokenId> right_id = vocabulary_->FindInModel(right);
    const std::optional<TokenId> result = vocabulary_->FindInModel(joined);
    if (!left_id || !right_id || !result) {
      return InvalidArgument("model.merges[", rank, "] joins \"", left, "\" and \"", right,
                             "\", but model.vocab lacks one of them or the result");
    }
    merges_.Add(*left_id, *right_id, *result, vocabulary_->IsSpecial(*result));
  }
  return absl::OkStatus();
}

// A merge joins the last byte of its left part to the first of its right. Where spellings do not
// tell which bytes those are, any two count as joined.
void Bpe::IndexJoins(const BpeSpec& spec, bool repeats_ids) {
  bool unclear = repeats_ids;
  for (size_t i = 0; i < spec.merges.size() && !unclear; i += 2) {
    const std::string_view left = spec.merges[i];
    const std::string_view right = spec.merges[i + 1];
    unclear = left.empty() || right.empty() ||
              (!byte_level_ && (ByteOfToken(left) || ByteOfToken(right)));
    if (unclear) break;
    const uint8_t last = byte_level_ ? SpelledByte(LastChar(left).code).value_or(0) : left.back();
    const uint8_t first = byte_level_ ? SpelledByte(FirstChar(right).code).value_or(0) : right[0];
    joins_.set(last << 8 | first);
  }
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    // What stands for a missing byte depends on its neighbours, or lets them meet.
    const bool missing = !Allows(byte_ids_[byte], /*allow_special=*/false);
    const bool within_character = !byte_level_ && IsUtf8Continuation(static_cast<char>(byte));
    unclear |= missing && !byte_level_;
    for (size_t other = 0; other < byte_ids_.size() && (missing || within_character); ++other) {
      joins_.set(other << 8 | byte);
      if (missing) joins_.set(byte << 8 | other);
    }
  }
  if (unclear) joins_.set();
}

void Bpe::IndexLengths(const StringList& spellings) {
  for (size_t i = 0; i < spellings.size(); ++i) {
    const std::string_view spelling = spellings[i];
    const size_t extra = byte_level_ ? std::ranges::count_if(spelling, IsUtf8Continuation) : 0;
    longest_token_ = std::max(longest_token_, spelling.size() - extra);
  }
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    always_spelled_[byte] = Allows(byte_ids_[byte], /*allow_special=*/false);
  }
  // A character falls back on all of its bytes or on none.
  if (!byte_level_ && std::ranges::count(always_spelled_, false) > 0) always_spelled_.fill(false);
}

size_t Bpe::FewestTokens(std::string_view word) const {
  const size_t spelled =
      std::ranges::count_if(word, [&](uint8_t byte) { return always_spelled_[byte]; });
  return spelled / longest_token_;
}

bool Bpe::HasAllBytes() const {
  return std::ranges::count(byte_ids_, std::optional<TokenId>()) == 0;
}

bool Bpe::NothingMergesOverWordStarts(const StringList& merges) const {
  if (byte_level_ || ignore_merges_ || !HasAllBytes() || !vocabulary_->FindInModel(kSpaceMark)) {
    return false;
  }
  for (size_t left = 0; left < merges.size(); left += 2) {
    if (merges[left + 1].starts_with(kSpaceMark) && !merges[left].ends_with(kSpaceMark)) {
      return false;
    }
  }
  return true;
}

inline bool Bpe::Allows(std::optional<TokenId> id, bool allow_special) const {
  return id.has_value() && (allow_special || !vocabulary_->IsSpecial(*id));
}

std::optional<TokenId> Bpe::FindWhole(std::string_view word, bool allow_special) const {
  if (!ignore_merges_) return std::nullopt;
  const std::optional<TokenId> id = vocabulary_->FindInModel(byte_level_ ? SpellBytes(word) : word);
  return Allows(id, allow_special) ? id : std::nullopt;
}

// Writes the tokens that merging starts from, and returns their count.
size_t Bpe::Spell(std::string_view word, bool allow_special, TokenId* tokens) const {
  size_t count = 0;
  bool after_unknown = false;
  const auto has_byte = [&](uint8_t byte) { return Allows(byte_ids_[byte], allow_special); };
  while (!word.empty()) {
    const uint8_t lead = word[0];
    const std::string_view unit(&word.front(), byte_level_ ? 1 : FirstChar(word).length);
    word.remove_prefix(unit.size());
    const std::optional<TokenId> id = byte_level_        ? byte_ids_[lead]
                                      : unit.size() == 1 ? ascii_ids_[lead]
                                                         : vocabulary_->FindInModel(unit);
    const bool fuses = std::exchange(after_unknown, false) && fuse_unknown_;
    if (Allows(id, allow_special)) {
      tokens[count++] = *id;
    } else if (std::ranges::all_of(unit, has_byte)) {
      for (const uint8_t byte : unit) tokens[count++] = *byte_ids_[byte];
    } else {
      if (Allows(unknown_id_, allow_special) && !fuses) tokens[count++] = *unknown_id_;
      after_unknown = true;
    }
  }
  return count;
}

size_t Bpe::Merge(std::string_view word, bool allow_special, TokenId* tokens) const {
  return merges_.Apply({tokens, Spell(word, allow_special, tokens)}, allow_special);
}

}  // namespace sluice
