#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace sluice {

// Cuts a stream of text at the first stop string to be completed; of several that end on the same
// byte, the longest. The result does not depend on how the text is divided into pieces, and takes
// time linear in the text plus the stops. Given UTF-8, it returns UTF-8. Not thread-safe.
class StopMatcher {
 public:
  // Empty stops never match. With `include_stop` the text ends after the stop, not before it, and
  // nothing needs holding back.
  StopMatcher(std::span<const std::string> stops, bool include_stop);

  // The text that is now safe to show: what may yet become a stop is held back. Nothing more is
  // returned once a stop has matched.
  std::string Push(std::string_view piece);

  // What is held back, for a stream that ends without a match.
  std::string Flush();

  // The index in `stops` of the one that matched.
  std::optional<size_t> match() const { return match_; }
  bool stopped() const { return match_.has_value(); }

 private:
  // A state of the Aho-Corasick automaton, which stands for a prefix of some stop.
  struct State {
    size_t length = 0;
    size_t fallback = 0;         // The longest proper suffix that is also a state.
    std::optional<size_t> stop;  // The longest stop that is a suffix.
  };

  size_t Extend(size_t parent, char byte);
  size_t Next(size_t state, char byte) const;
  std::string ReleaseAllBut(size_t held);

  bool include_stop_;
  std::vector<size_t> stop_lengths_;
  std::vector<State> states_;
  absl::flat_hash_map<uint64_t, size_t> edges_;  // By state and byte.

  size_t state_ = 0;
  std::optional<size_t> match_;
  std::string buffer_;
  size_t released_ = 0;  // Leading bytes of buffer_ that have been returned.
};

}  // namespace sluice
