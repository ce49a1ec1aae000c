#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/text/pattern.h"
#include "engine/text/tokenizer_spec.h"
#include "engine/text/word_scanner.h"

namespace sluice {

// Cuts text into the words that BPE works within. Immutable and thread-safe.
class PreTokenizer {
 public:
  static absl::StatusOr<PreTokenizer> Create(std::span<const PreTokenizerStep> steps);

  // Gives `sink` the raw bytes of the words of `text`, which must be valid UTF-8, in order.
  // `starts_input` says that nothing, not even an added token, came before it.
  absl::Status Split(std::string_view text, WordsSink sink, bool starts_input) const;

 private:
  struct Step {
    PreTokenizerStep spec;
    std::optional<Pattern> pattern;
    WordScanner scanner = nullptr;  // In place of the pattern.
  };

  struct Piece {
    std::string_view text;
    bool starts_input;
  };

  absl::Status RunStep(size_t index, Piece piece, WordsSink sink) const;
  absl::Status Cut(size_t index, Piece piece, WordsSink sink) const;
  absl::Status Scan(size_t index, Piece piece, WordsSink sink) const;
  absl::Status PassOn(size_t index, Piece piece, WordsSink sink) const;

  std::vector<Step> steps_;
};

}  // namespace sluice
