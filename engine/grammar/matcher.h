// All that Sluice uses of XGrammar: its Earley parser, and the token masks that it computes ahead
// for each state of a grammar.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/grammar.h"
#include "engine/text/tokenizer.h"

namespace sluice {

// A tokenizer's tokens, sorted for matching. Immutable.
class MatcherVocabulary;

// Ids from `vocab_size` on are left out, as the model has no logits for them.
std::shared_ptr<const MatcherVocabulary> NewMatcherVocabulary(const Tokenizer& tokenizer,
                                                              int vocab_size);

// Compiled in small steps, so that the work can be shared fairly and given up. Once done it is
// immutable, and any number of matchers on any threads may use it.
class CompiledGrammar {
 public:
  static absl::StatusOr<std::unique_ptr<CompiledGrammar>> Begin(
      const Grammar& grammar, std::shared_ptr<const MatcherVocabulary> vocabulary);
  ~CompiledGrammar();

  bool done() const;
  // At most about one pass over the vocabulary.
  absl::Status Step();

  size_t bytes() const;

 private:
  friend class Matcher;
  struct Parts;

  explicit CompiledGrammar(std::unique_ptr<Parts> parts);

  const std::unique_ptr<Parts> parts_;
};

// One output's place in a grammar. Not thread-safe.
class Matcher {
 public:
  // With `drops_first_space`, a space that starts the first token is no part of the text.
  Matcher(const CompiledGrammar& grammar, bool drops_first_space);
  ~Matcher();

  absl::Status Accept(TokenId id);
  // Takes back the last tokens that were accepted, though never the first of all.
  void Undo(int tokens);

  // Sets a bit for each token that may come next, and returns whether the output may end here.
  absl::StatusOr<bool> FillMask(std::vector<uint32_t>& mask);

 private:
  struct Parser;

  const std::unique_ptr<Parser> parser_;
};

}  // namespace sluice
