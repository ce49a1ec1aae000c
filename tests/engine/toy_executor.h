#pragma once

#include <map>
#include <vector>

#include "engine/schedule/step.h"

namespace sluice::test {

// Stands in for a model. A KV slot holds a hash of its token and of every slot before it, read
// through the block table, and that hash decides the next token. So a block that is stale, shared
// wrongly or freed too early changes the output.
//
// A request with a top_k copies: 15 times in 16, its next token is the one that far back.
class ToyExecutor {
 public:
  explicit ToyExecutor(int blocks)
      : slots_(blocks * kBlockTokens), draft_slots_(blocks * kBlockTokens) {}

  StepResult Run(const StepPlan& plan);

  // As a draft model with slots of its own, which are checked, and which guesses the model's token
  // that many times in 100. False if it read a slot that was not the sequence's.
  bool Draft(StepPlan& plan, int right_percent);

  // All of a request's updates as one, computed with no cache and no scheduler.
  static Update Expected(Request request);

 private:
  std::vector<uint64_t> slots_;
  std::vector<uint64_t> draft_slots_;
  std::map<int, TokenId> pending_;  // The token last sampled for each sequence slot.
};

}  // namespace sluice::test
