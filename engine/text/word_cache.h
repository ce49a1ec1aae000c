#pragma once

#include <sys/mman.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <string_view>

#include "engine/base/token.h"
#include "engine/text/byte_scan.h"
#include "engine/text/long_word_cache.h"

namespace sluice {

// The tokens of recent short words. A word can lie in only one cache line, where it replaces the
// older of two, so the size is fixed and no text can make a lookup slow. Not thread-safe.
class WordCache {
 public:
  static constexpr size_t kLongestWord = 15;
  static constexpr size_t kMostTokens = 4;
  static constexpr TokenId kNoToken = -1;

  // The word, padded with zeros. The last byte holds its length and the variant.
  struct Key {
    uint64_t low;
    uint64_t high;
  };

  struct Entry {
    bool Holds(Key other) const { return ((key.low ^ other.low) | (key.high ^ other.high)) == 0; }

    Key key;
    std::array<TokenId, kMostTokens> tokens;  // At least one, then kNoToken.
  };

  struct alignas(64) Line : std::array<Entry, 2> {};  // The newer first.

  // A huge page, since lookups would otherwise wait longer for the page table than for the word.
  static void* operator new(size_t size, std::align_val_t /*alignment*/) {
    void* memory = ::operator new(size, kHugePage);
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
  }
  static void operator delete(void* memory, std::align_val_t /*alignment*/) {
    ::operator delete(memory, kHugePage);
  }

  // `word` is not empty, and memory may be read up to `readable_end`. `variant`, below 8, tells
  // apart the ways in which one word can be encoded.
  static Key KeyOf(std::string_view word, const char* readable_end, uint64_t variant) {
    if (word.size() > kLongestWord) return {0, kTooLong};
    Key key;
    if (readable_end - word.data() >= 16) [[likely]] {
      const char* mask = &kMasks[16 - word.size()];
      key = {LoadEight(&word.front()) & LoadEight(mask),
             LoadEight(word.data() + 8) & LoadEight(mask + 8)};
    } else {
      std::array<char, 16> padded = {};
      std::memcpy(padded.data(), word.data(), word.size());
      key = {LoadEight(padded.data()), LoadEight(&padded[8])};
    }
    key.high |= (variant << 4 | word.size()) << 56;
    return key;
  }

  Line& LineOf(Key key) {
    const uint64_t hash = key.low * 0x9E3779B97F4A7C15 + key.high * 0xC2B2AE3D27D4EB4F;
    return lines_[hash >> (64 - kLineBits)];
  }

  LongWordCache& long_words() { return long_words_; }

  // False for a word or tokens that do not fit.
  bool Remember(Key key, std::span<const TokenId> tokens) {
    if (key.high == kTooLong || tokens.empty() || tokens.size() > kMostTokens) return false;
    Line& line = LineOf(key);
    line[1] = line[0];
    line[0].key = key;
    for (size_t i = 0; i < kMostTokens; ++i) {
      line[0].tokens[i] = i < tokens.size() ? tokens[i] : kNoToken;
    }
    return true;
  }

 private:
  static constexpr uint64_t kTooLong = UINT64_MAX;
  static constexpr int kLineBits = 15;
  static constexpr std::align_val_t kHugePage{2 << 20};
  static constexpr char kMasks[32] =
      "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF";

  std::array<Line, 1 << kLineBits> lines_{};
  LongWordCache long_words_;
};

}  // namespace sluice
