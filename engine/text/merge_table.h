#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "engine/base/token.h"

namespace sluice {

// Which neighbouring tokens join into one, and in what order. Thread-safe once built.
class MergeTable {
 public:
  void Reserve(size_t count) { merges_.reserve(count); }

  // A merge goes after those added before it, and replaces one of the same pair.
  void Add(TokenId left, TokenId right, TokenId result, bool result_is_special);

  // Merges in place for as long as it can, the leftmost of equals first, in O(n log n). Returns how
  // many tokens are left. There must be fewer than 2^31.
  size_t Apply(std::span<TokenId> tokens, bool allow_special) const;

 private:
  static constexpr uint32_t kNever = UINT32_MAX;

  struct Merge {
    uint32_t rank = kNever;  // The lowest is applied first. It is odd if the result is special.
    TokenId result = 0;
  };

  Merge Find(TokenId left, TokenId right, bool allow_special) const;
  size_t ApplyByScanning(std::span<TokenId> tokens, bool allow_special) const;
  size_t ApplyByHeap(std::span<TokenId> tokens, bool allow_special) const;

  absl::flat_hash_map<uint64_t, Merge> merges_;  // By the ids of both parts.
  uint32_t added_ = 0;
};

}  // namespace sluice
