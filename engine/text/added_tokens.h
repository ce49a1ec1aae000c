#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/base/token.h"
#include "engine/text/masked_text.h"
#include "engine/text/tokenizer_spec.h"

namespace sluice {

// Finds added tokens in text: the leftmost first, and of those the longest. A special token whose
// name overlaps plain text is not found. Thread-safe once built.
class AddedTokenMatcher {
 public:
  // Takes text without added tokens, which may be empty, and the token after it. The last has none.
  using Sink = absl::FunctionRef<absl::Status(MaskedView text, std::optional<TokenId> token)>;

  void Add(const AddedToken& token, TokenId id);

  // `input` must be valid UTF-8. Stops at the first error of `sink`.
  absl::Status Split(MaskedView input, Sink sink) const;

 private:
  struct Entry {
    AddedToken token;
    TokenId id;
  };

  size_t NextCandidate(std::string_view text, size_t at) const;
  const Entry* LongestAt(MaskedView input, size_t begin) const;

  // A trie of the names. Node 0 is the root.
  absl::flat_hash_map<uint64_t, size_t> edges_;  // By node and byte.
  absl::flat_hash_map<size_t, Entry> entries_;   // By the node where the name ends.
  std::vector<uint8_t> starts_;                  // By two bytes: whether a name may start so.
};

}  // namespace sluice
