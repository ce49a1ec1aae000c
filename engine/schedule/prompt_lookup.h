#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/schedule/hit_rate.h"
#include "engine/schedule/request.h"

namespace sluice {

// Guesses that a sequence goes on as it did after the longest earlier copy of its last tokens, of
// two at least. Every token of the output shows whether the guess before it was right, used or
// not, so learning how far to trust a match costs no step anything.
class PromptLookup {
 public:
  // Takes in the tokens that the request has gained. The other calls are about its end.
  void Follow(const Request& request);

  // That of the guess `depth` tokens ahead, if those before it are right. 0 without a match.
  double Chance(int depth) const;

  // Needs a match.
  std::vector<TokenId> Guess(int tokens) const;

 private:
  static constexpr int kGrades = 7;  // Of a match's length.

  void Index(TokenId token);
  void Score(TokenId token);
  void FindLongerMatch();

  std::vector<TokenId> tokens_;
  // Positions by the pair of tokens that ends there: the last, and for each the one before, or -1.
  absl::flat_hash_map<uint64_t, int> latest_;
  std::vector<int> earlier_;

  int length_ = 0;  // Of the match.
  int source_ = 0;  // The position after its earlier copy.
  std::array<HitRate, kGrades> rates_;
};

}  // namespace sluice
