// What the scheduler and the executor say to each other.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/base/kv_blocks.h"
#include "engine/schedule/request.h"

namespace sluice {

// Computes positions [begin, end) of one sequence. The logits of [score_begin, score_end) score
// the prompt token that follows each, and each of the last `samples` positions yields the token
// that would follow it. The pointers stay valid until the next call to the scheduler.
struct StepItem {
  int rows() const { return score_end - score_begin + samples; }  // Of the result.

  SequenceId id = 0;
  int slot = 0;  // Below max_sequences; the sequence's own for as long as it holds blocks.
  const Request* request = nullptr;
  std::span<const BlockId> blocks;
  int begin = 0;
  int end = 0;
  int score_begin = 0;
  int score_end = 0;
  int samples = 0;
  // The one position's token is not on the host yet: the sequence's step in flight samples it.
  bool ahead = false;
  std::vector<TokenId> draft;  // Guesses, which stand for the positions after the request's tokens.
};

// The draft model computes positions [begin, end) of an item's sequence, and then guesses the
// `tokens` of the item's draft.
struct DraftItem {
  size_t item = 0;
  int begin = 0;
  int end = 0;
  int tokens = 0;
};

struct StepPlan {
  std::vector<StepItem> items;
  std::vector<DraftItem> drafts;  // To be done before the items.
  double draft_seconds = 0;       // What they took.
};

// For each item in turn, its scored positions and then its samples. Empty where that failed.
struct StepResult {
  std::vector<std::optional<ScoredToken>> rows;
  double seconds = 0;  // On the device; 0 if unknown.
};

// A position of a sequence: the prompt, then the output.
inline TokenId TokenAt(const Request& request, int position) {
  const auto prompt_tokens = static_cast<int>(request.prompt.size());
  return position < prompt_tokens ? request.prompt[position]
                                  : request.output[position - prompt_tokens];
}

// The same, and then the draft.
inline TokenId TokenAt(const StepItem& item, int position) {
  const auto known = static_cast<int>(item.request->prompt.size() + item.request->output.size());
  return position < known ? TokenAt(*item.request, position) : item.draft[position - known];
}

}  // namespace sluice
