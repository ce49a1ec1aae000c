#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "engine/base/token.h"

namespace sluice {

// The tokens of recent words that are too long for a WordCache's lines or have too many tokens,
// such as indents, rules and names. Each can lie in only one place. Not thread-safe.
class LongWordCache {
 public:
  class alignas(64) Entry {
   public:
    // Empty unless it holds this word.
    std::span<const TokenId> TokensOf(std::string_view word, uint8_t variant) const {
      if (variant != variant_ || word != std::string_view(word_.data(), length_)) return {};
      return {tokens_.data(), count_};
    }

    // Does nothing for a word or tokens that do not fit.
    void Remember(std::string_view word, uint8_t variant, std::span<const TokenId> tokens) {
      if (word.size() > word_.size() || tokens.size() > tokens_.size()) return;
      variant_ = variant;
      length_ = word.size();
      count_ = tokens.size();
      std::ranges::copy(word, word_.begin());
      std::ranges::copy(tokens, tokens_.begin());
    }

   private:
    uint8_t variant_ = 0;
    uint8_t length_ = 0;
    uint8_t count_ = 0;
    std::array<char, 85> word_ = {};
    std::array<TokenId, 10> tokens_ = {};
  };

  Entry& PlaceOf(std::string_view word) {
    return entries_[std::hash<std::string_view>()(word) % entries_.size()];
  }

 private:
  std::array<Entry, 2048> entries_;
};

}  // namespace sluice
