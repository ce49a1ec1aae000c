#pragma once

#include <optional>
#include <vector>

#include "engine/schedule/block_pool.h"
#include "engine/schedule/prompt_lookup.h"
#include "engine/schedule/request.h"

namespace sluice {

// What the scheduler and its speculator keep of a request.
struct ScheduledSequence {
  int prompt_tokens() const { return static_cast<int>(request.prompt.size()); }
  int known() const { return prompt_tokens() + static_cast<int>(request.output.size()); }
  int gap() const { return known() - planned; }  // Negative while it is planned ahead.
  int tokens_left() const { return request.max_tokens - static_cast<int>(request.output.size()); }
  int priority() const { return request.priority; }
  bool running() const { return slot >= 0; }
  // Of a running sequence: its reader is waiting for the next token.
  bool streaming() const { return !ended && gap() <= 1 && !request.output.empty(); }
  // Asked only while all its tokens are known.
  bool Ready() const { return !request.constraint || request.constraint->Prepare(request); }
  // The last prompt token's logits score nothing: they choose the first output.
  int positions_to_score() const { return request.prompt_logprobs ? prompt_tokens() - 1 : 0; }

  SequenceId id = 0;
  Request request;  // Its output grows.
  int planned = 0;  // Positions that are computed or in a step in flight, without drafts.
  int scored = 0;   // Prompt positions whose scores are delivered or in flight.
  int steps_in_flight = 0;
  int slot = -1;
  bool ended = false;
  bool borrowed = false;             // Some of its blocks came from the cache.
  bool spoiled = false;              // Its blocks may hold NaN, so its steps in flight go unused.
  bool shuns_cache = false;          // It has failed on borrowed blocks before.
  std::optional<int> cached_tokens;  // Set at the first admission.
  std::vector<BlockId> blocks;
  std::vector<BlockHash> hashes;  // Of its full blocks, as far as they were needed.

  bool takes_drafts = true;
  PromptLookup lookup;
  HitRate draft_model_rate;
  int vetted = 0;  // Tokens that the draft model is known to have.
};

}  // namespace sluice
