#include "engine/text/word_encoder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "engine/base/status.h"
#include "engine/text/byte_scan.h"
#include "engine/text/piece_alphabet.h"

namespace sluice {
namespace {

// Gathers the words of a text as their ends are found.
template <typename Sink>
class Batcher {
 public:
  Batcher(std::string_view text, size_t begin, Sink sink) : text_(text), sink_(sink) {
    bounds_[0] = begin;
  }

  // Takes no branch on `is_end`.
  void EndWordIf(bool is_end, size_t at) {
    bounds_[count_ + 1] = at;
    count_ += is_end ? 1 : 0;
    if (count_ == Words::kMost) Flush();
  }

  void Finish(size_t end) {
    bounds_[++count_] = end;
    Flush();
  }

 private:
  void Flush() {
    sink_(Words{text_, {bounds_.data(), count_ + 1}});
    bounds_[0] = bounds_[std::exchange(count_, 0)];
  }

  std::string_view text_;
  Sink sink_;
  std::array<uint32_t, Words::kMost + 1> bounds_;
  size_t count_ = 0;
};

// Marks each of the eight bytes at which a space mark starts. It reads ten.
uint64_t SpaceMarksAt(const char* text) {
  uint64_t differences = 0;
  for (size_t i = 0; i < kSpaceMark.size(); ++i) {
    differences |= LoadEight(text + i) ^ EachByte(kSpaceMark[i]);
  }
  return BytesWithin(differences, 0, 0);
}

}  // namespace

inline TokenId* WordEncoder::RoomFor(size_t count) {
  if (count_ + count > tokens_.size()) [[unlikely]] {
    tokens_.resize(count_ + std::max(count, count_));
  }
  return tokens_.data() + count_;
}

// The first loop asks memory for every word's line, so that the second seldom waits for one.
void WordEncoder::LookUp(const Words& words, Extent extent) {
  if (has_too_many()) return;
  std::array<WordCache::Key, Words::kMost> keys;
  std::array<const WordCache::Line*, Words::kMost> lines;
  const Words batch = words;  // A copy, which the stores below cannot alias.
  const uint64_t variant = 2 * extent + (allow_special_ ? 1 : 0);
  for (size_t i = 0; i < batch.size(); ++i) {
    keys[i] = WordCache::KeyOf(batch[i], batch.text.data() + batch.text.size(), variant);
    lines[i] = &cache_.LineOf(keys[i]);
    __builtin_prefetch(lines[i]);
  }
  for (size_t i = 0; i < batch.size(); ++i) {
    TokenId* out = RoomFor((batch.size() - i) * WordCache::kMostTokens);
    for (; i < batch.size(); ++i) {
      const WordCache::Entry& entry = (*lines[i])[(*lines[i])[1].Holds(keys[i]) ? 1 : 0];
      if (!entry.Holds(keys[i])) break;
      const auto& tokens = entry.tokens;
      const int missing = (tokens[1] >> 31) + (tokens[2] >> 31) + (tokens[3] >> 31);
      std::memcpy(out, &tokens, sizeof(tokens));
      out += WordCache::kMostTokens + missing;
    }
    const size_t first = count_ = out - tokens_.data();
    if (i == batch.size()) break;
    LongWordCache::Entry& place = cache_.long_words().PlaceOf(batch[i]);
    AddTokens(place.TokensOf(batch[i], variant));
    if (count_ > first) continue;
    Compute(batch, i, extent);
    if (has_too_many()) return;  // The word may be unfinished, and must not be remembered.
    const std::span<const TokenId> tokens(tokens_.data() + first, count_ - first);
    if (!cache_.Remember(keys[i], tokens)) place.Remember(batch[i], variant, tokens);
  }
}

void WordEncoder::Compute(const Words& words, size_t index, Extent extent) {
  const std::string_view word = words[index];
  if (extent == kWhole) {
    if (const auto whole = bpe_.FindWhole(word, allow_special_)) return AddToken(*whole);
    if (AddParts(words, index)) return;
  }
  if (word.size() > most_tokens_ && bpe_.FewestTokens(word) > most_tokens_) {
    skipped_a_word_ = true;
    return;
  }
  count_ += bpe_.Merge(word, allow_special_, RoomFor(word.size()));
}

// Long words seldom repeat, as in scripts without spaces, but the parts that merge apart do. False
// if the word is all one part.
bool WordEncoder::AddParts(const Words& words, size_t index) {
  const std::string_view text = words.text;
  const size_t end = words.bounds[index + 1];
  const auto cuts = [&](size_t at) { return bpe_.NothingMergesOver(text[at - 1], text[at]); };
  size_t at = words.bounds[index] + 1;
  while (at < end && !cuts(at)) ++at;
  if (at == end) return false;
  Batcher parts(text, words.bounds[index], [this](const Words& batch) { LookUp(batch, kPart); });
  for (; at < end; ++at) parts.EndWordIf(cuts(at), at);
  parts.Finish(end);
  return true;
}

// SentencePiece gives a whole text as one word. This cuts it before each space mark that follows
// another character.
void WordEncoder::AddMarkedWords(std::string_view text) {
  Batcher words(text, 0, [this](const Words& batch) { LookUp(batch, kWhole); });
  size_t last_mark_end = 0;
  const auto add_mark = [&](size_t at) {
    words.EndWordIf(at != last_mark_end, at);
    last_mark_end = at + kSpaceMark.size();
  };
  size_t at = 0;
  for (; at + 64 + 2 <= text.size(); at += 64) {
    uint64_t marks = 0;
    for (size_t i = 0; i < 64; i += 8) marks |= GatherMarks(SpaceMarksAt(&text[at + i])) << i;
    for (; marks != 0; marks &= marks - 1) add_mark(at + std::countr_zero(marks));
  }
  for (; (at = text.find(kSpaceMark, at)) != text.npos; ++at) add_mark(at);
  words.Finish(text.size());
}

void WordEncoder::AddWords(const Words& words) {
  if (!bpe_.cuts_at_word_starts()) return LookUp(words, kWhole);
  for (size_t i = 0; i < words.size(); ++i) AddMarkedWords(words[i]);
}

void WordEncoder::AddToken(TokenId id) {
  *RoomFor(1) = id;
  ++count_;
}

absl::Status WordEncoder::CheckCount() const {
  if (!has_too_many()) return absl::OkStatus();
  return absl::OutOfRangeError(Message("the text has more than ", most_tokens_, " tokens"));
}

std::vector<TokenId> WordEncoder::Finish() && {
  tokens_.resize(count_);
  return std::move(tokens_);
}

}  // namespace sluice
