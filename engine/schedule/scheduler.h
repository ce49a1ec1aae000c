#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/schedule/block_pool.h"
#include "engine/schedule/speculator.h"
#include "engine/schedule/step.h"

namespace sluice {

struct SchedulerOptions {
  int blocks = 0;
  int max_sequences = 0;
  int token_budget = 0;  // For one step.
  bool prefix_cache = true;
  BlockHash weights = {};   // Starts every hash chain.
  bool plan_ahead = false;  // Whether the executor takes items that are `ahead`.
  Prices prices;            // A guess, which the times of steps correct.
  // How many times as long one prompt may make a step in which others decode. 0 for no limit.
  double prefill_slowdown = 0;
  SpeculationOptions speculation;
};

struct SchedulerStats {
  int running = 0;
  int waiting = 0;
  int64_t queued_tokens = 0;  // Known but not computed.
  int blocks_held = 0;
  // Totals. The cache's are in tokens and leave out the recomputation after a preemption.
  int64_t cache_queries = 0;
  int64_t cache_hits = 0;
  int64_t preemptions = 0;
  int64_t draft_tokens = 0;
  int64_t accepted_tokens = 0;
};

// Decides which tokens each step computes. A sequence has known tokens and computed tokens, and a
// step narrows the gaps within one budget: prefill, decode, cache hits, preemption and resuming
// are all that.
//
// Sequences are served by priority, and equals by arrival. When blocks or slots are short, the
// least urgent sequence is preempted: for any that needs to grow, and for a more urgent one that
// waits.
//
// Plan may be called again before an earlier plan is committed; plans are committed in order. A
// sequence keeps its slot and blocks while any step of it is in flight. With plan_ahead it decodes
// on from a token that is still in flight; if that token ends it, the extra step goes unused.
// A sequence with a constraint is never planned ahead, and is passed over while that is not ready.
//
// A step with drafts is alone in flight. Each of its positions is sampled as plain decoding would
// sample it, and a sequence takes those tokens for as long as they equal its draft.
//
// A sequence whose logits are not finite fails, and its blocks leave the cache. Within a step a NaN
// also reaches earlier positions, as 0 times NaN in attention, so a cached block of sound tokens
// may hold one. A sequence that fails on cached blocks is therefore first computed again without
// them. Not thread-safe.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);
  ~Scheduler();

  // The request must be valid, and must fit the pool at its full length. Its stop_ids are all that
  // end it: the scheduler knows no end-of-sequence ids.
  void Add(SequenceId id, Request request);

  // Ends a sequence and returns its last update. Empty if it has already ended.
  std::optional<Update> End(SequenceId id, Finish finish);

  // Empty only if there is no sequence, a step is in flight or a constraint is not ready.
  StepPlan Plan();
  std::vector<Update> Commit(const StepPlan& plan, StepResult result);

  bool idle() const { return sequences_.empty(); }
  SchedulerStats stats() const;

 private:
  using Sequence = ScheduledSequence;
  struct Claim;

  // What a waiting sequence would start with, and how many more blocks must be free for that.
  struct Fit {
    std::vector<BlockId> cached;
    int missing_blocks = 0;
  };

  // Preempts less urgent sequences until the first that waits has room. False if a step in flight
  // must retire first.
  bool MakeRoomForFirst();
  // Returns the budget that is left, which is none when blocks are short.
  int PlanDecodes(StepPlan& plan);
  void PlanPrefills(int budget, StepPlan& plan);
  std::vector<Claim> ListClaims() const;
  // The part of `budget` that the claims may have beside the streams.
  int Pace(int budget, std::span<const Claim> claims) const;
  // Whether to let the steps in flight retire, since a draft must follow a known token.
  bool WaitsToDraft();
  void PlanDrafts(StepPlan& plan);
  bool CanDecode(const Sequence& sequence) const;
  void AddItem(Sequence& sequence, int tokens, StepPlan& plan);

  Fit FitOf(Sequence& sequence) const;
  bool HasRoom(const Fit& fit) const { return fit.missing_blocks <= 0 && !free_slots_.empty(); }
  void Admit(Sequence& sequence, std::vector<BlockId> cached);
  // Preempts later sequences, and at last `sequence` itself, until its next token has a block.
  // False if it has none, also where a step in flight must retire first.
  bool Grow(Sequence& sequence);
  void Preempt(Sequence& sequence);
  void ReleaseResources(Sequence& sequence);
  void RemoveIfRetired(Sequence& sequence);

  Update Apply(const StepItem& item, std::span<std::optional<ScoredToken>> rows,
               Sequence& sequence);
  // For an item with a row that failed. The update is empty if the sequence gets another try.
  Update Reject(const StepItem& item, Sequence& sequence);
  void PublishBlocks(Sequence& sequence, int begin, int end);
  const BlockHash& HashOf(Sequence& sequence, int block) const;

  const SchedulerOptions options_;
  BlockPool pool_;
  PriceTracker price_tracker_;
  Speculator speculator_;
  absl::flat_hash_map<SequenceId, std::unique_ptr<Sequence>> sequences_;
  std::vector<Sequence*> running_;  // By priority, then in the order of admission.
  std::deque<Sequence*> waiting_;   // By priority; among equals the preempted come first.
  std::vector<int> free_slots_;
  int steps_in_flight_ = 0;
  bool drafts_in_flight_ = false;
  SchedulerStats totals_;
};

}  // namespace sluice
