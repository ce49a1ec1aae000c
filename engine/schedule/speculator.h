#pragma once

#include <span>
#include <vector>

#include "engine/schedule/prices.h"
#include "engine/schedule/sequence.h"

namespace sluice {

enum class SpeculationMethod { kNone, kLookup, kDraftModel };

struct SpeculationOptions {
  SpeculationMethod method = SpeculationMethod::kNone;
  int most_tokens = 0;    // Of one draft.
  bool backs_off = true;  // Or else every draft is as long as it can be.
  int draft_vocab_size = 0;
};

// Adds drafts to steps that only decode. It takes the likeliest guesses of all sequences for as
// long as they raise the tokens expected in a second, which is how it backs off both under load and
// where guesses are poor. A draft takes only blocks that nobody holds.
//
// The draft model's keys and values lie under the same block ids as the model's, and are computed
// only when a draft is wanted.
class Speculator {
 public:
  using Streams = std::span<ScheduledSequence* const>;

  // `pool` and `prices` must outlive it.
  Speculator(const SpeculationOptions& options, int token_budget, BlockPool& pool,
             const Prices& prices)
      : options_(options), token_budget_(token_budget), pool_(pool), prices_(prices) {}

  bool enabled() const { return options_.method != SpeculationMethod::kNone; }

  // Whether, by the tokens known so far, a step of these would be worth waiting for their next.
  bool Wants(Streams streams);

  // The plan has one decode for each of `streams`, in that order, and no step is in flight.
  void AddDrafts(Streams streams, StepPlan& plan);

  // After an item with a draft has yielded that many tokens. Frees the blocks that it left unused.
  void Settle(const StepItem& item, int tokens, ScheduledSequence& sequence);

  // Old failures fade with each step, so that a draft model is tried again.
  void NoteStep();

 private:
  // The draft's length for each stream.
  std::vector<int> ChooseLengths(Streams streams);
  bool MayDraft(ScheduledSequence& sequence);
  double Chance(const ScheduledSequence& sequence, int depth) const;
  bool RepaysCatchingUp(const ScheduledSequence& sequence, double seconds_per_token,
                        int streams) const;
  int CatchUpRows(int streams) const;
  // Shortens a draft to the blocks that can be had for it.
  int Reserve(int tokens, ScheduledSequence& sequence);
  // The leading positions that the draft model has computed, short of the last known.
  int Drafted(const ScheduledSequence& sequence) const;
  void MarkDrafted(const ScheduledSequence& sequence, int begin, int end);

  bool has_model() const { return options_.method == SpeculationMethod::kDraftModel; }

  const SpeculationOptions options_;
  const int token_budget_;
  BlockPool& pool_;
  const Prices& prices_;
  HitRate draft_model_rate_;  // Over all sequences.
};

}  // namespace sluice
