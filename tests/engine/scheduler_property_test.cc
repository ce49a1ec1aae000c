// Random arrivals, priorities, salts, cancellations, failed rows, pipelining and drafts against the
// scheduler's invariants.

#include <deque>
#include <map>
#include <set>

#include "engine/schedule/scheduler.h"
#include "tests/engine/properties.h"
#include "tests/engine/toy_executor.h"
#include "tests/engine/updates.h"

namespace sluice::test {
namespace {

class Simulation {
 public:
  explicit Simulation(const SchedulerOptions& options)
      : options_(options), scheduler_(options), executor_(options.blocks) {}

  void Arrive() {
    const int capacity = options_.blocks * kBlockTokens;
    // Prompts start with a few common stems, so that they share blocks.
    Request request = {.prompt = std::vector<TokenId>(Pick(1, std::min(capacity, 90)), Pick(0, 1))};
    if (Pick(0, 1) == 0) request.prompt[Pick(0, request.prompt.size() - 1)] = Pick(2, 4);
    request.max_tokens = Pick(0, std::min<int>(capacity - request.prompt.size(), 50));
    if (Pick(0, 4) == 0) request.output.assign(Pick(0, request.max_tokens), 1);
    if (Pick(0, 3) == 0) request.prompt_logprobs = 0;
    if (Pick(0, 2) == 0) request.stop_ids = {5};
    if (Pick(0, 3) == 0) request.priority = Pick(-2, 2);
    if (Pick(0, 7) == 0) request.cache_salt = "tenant";
    if (Pick(0, 1) == 0) request.sampling.top_k = Pick(1, 9);
    const SequenceId id = expected_.size() + 1;
    expected_[id] = ToyExecutor::Expected(request);
    scheduler_.Add(id, std::move(request));
  }

  void Cancel() {
    const SequenceId id = Pick(0, expected_.size() + 1);
    const std::optional<Update> last = scheduler_.End(id, Finish::kAbort);
    RC_ASSERT(last.has_value() ==
              (expected_.contains(id) && received_[id].finish == Finish::kNone));
    if (last) Accumulate(*last, received_[id]);
  }

  void Launch() {
    StepPlan plan = scheduler_.Plan();
    RC_ASSERT(!plan.items.empty() || scheduler_.idle() || !in_flight_.empty());
    if (plan.items.empty()) return;
    RC_ASSERT(executor_.Draft(plan, 70));
    CheckPlan(plan);
    Flight& flight = in_flight_.emplace_back(Flight{.result = executor_.Run(plan)});
    for (const StepItem& item : plan.items) {
      flight.slot_owners[item.slot] = item.id;
      if (item.ahead) ++items_ahead_;
      for (int block = item.begin / kBlockTokens; block < BlocksFor(item.end); ++block) {
        flight.block_writers[item.blocks[block]] = item.id;
        salts_[item.blocks[block]] = item.request->cache_salt;
      }
      for (const BlockId block : item.blocks.first(BlocksFor(item.end))) {
        RC_ASSERT(salts_.at(block) == item.request->cache_salt);
      }
    }
    flight.plan = std::move(plan);
  }

  void Retire() {
    if (in_flight_.empty()) return;
    for (const Update& update : scheduler_.Commit(in_flight_[0].plan, in_flight_[0].result)) {
      RC_ASSERT(received_[update.id].finish == Finish::kNone);
      Accumulate(update, received_[update.id]);
    }
    in_flight_.pop_front();
  }

  // As when logits are not finite.
  void FailARowInFlight() {
    if (in_flight_.empty() || in_flight_[0].result.rows.empty()) return;
    auto& rows = in_flight_[0].result.rows;
    rows[Pick(0, rows.size() - 1)].reset();
    ++failed_rows_;
  }

  int items_ahead() const { return items_ahead_; }
  int in_flight() const { return static_cast<int>(in_flight_.size()); }

  SchedulerStats DrainAndCheck() {
    for (int steps = 0; !scheduler_.idle(); ++steps) {
      RC_ASSERT(steps < 100'000);
      Launch();
      Retire();
    }
    for (auto& [id, expected] : expected_) {
      const Update& received = received_[id];
      if (received.finish == Finish::kError) RC_ASSERT(--failed_rows_ >= 0);
      if (received.finish == Finish::kAbort || received.finish == Finish::kError) {
        expected.prompt_scores.resize(received.prompt_scores.size());
        expected.tokens.resize(received.tokens.size());
        expected.finish = received.finish;
      }
      RC_ASSERT(SameAnswer(received, expected));
    }
    const SchedulerStats stats = scheduler_.stats();
    RC_ASSERT(stats.blocks_held + stats.running + stats.waiting + stats.queued_tokens == 0);
    return stats;
  }

 private:
  struct Flight {
    StepPlan plan;
    StepResult result;
    std::map<int, SequenceId> slot_owners;
    std::map<BlockId, SequenceId> block_writers;
  };

  void CheckPlan(const StepPlan& plan) const {
    int tokens = 0;
    std::set<int> slots;
    for (const StepItem& item : plan.items) {
      tokens += item.end - item.begin;
      RC_ASSERT(item.begin < item.end && BlocksFor(item.end) <= std::ssize(item.blocks));
      RC_ASSERT(item.slot >= 0 && item.slot < options_.max_sequences);
      RC_ASSERT(slots.insert(item.slot).second);
      RC_ASSERT(!item.ahead || (options_.plan_ahead && item.end == item.begin + 1));
      const int sampled = item.end - std::ssize(item.request->prompt) + (item.samples > 0 ? 1 : 0);
      RC_ASSERT(sampled <= item.request->max_tokens);
      RC_ASSERT(std::ssize(item.draft) == std::max(item.samples - 1, 0));
      RC_ASSERT(std::ssize(item.draft) <= options_.speculation.most_tokens);
      RC_ASSERT(item.draft.empty() || in_flight_.empty());
      // What a step in flight writes to is no one else's until it retires.
      for (const Flight& flight : in_flight_) {
        const auto is_free_in = [&](const auto& owners, int key) {
          return !owners.contains(key) || owners.at(key) == item.id;
        };
        RC_ASSERT(is_free_in(flight.slot_owners, item.slot));
        for (const BlockId block : item.blocks) RC_ASSERT(is_free_in(flight.block_writers, block));
      }
    }
    RC_ASSERT(tokens <= options_.token_budget);
    int draft_rows = 0;
    for (const DraftItem& draft : plan.drafts) draft_rows += draft.end - draft.begin;
    RC_ASSERT(draft_rows <= options_.token_budget);
  }

  const SchedulerOptions options_;
  Scheduler scheduler_;
  ToyExecutor executor_;
  std::deque<Flight> in_flight_;
  std::map<SequenceId, Update> expected_;
  std::map<SequenceId, Update> received_;
  std::map<BlockId, std::string> salts_;  // Of the sequence that last wrote to each block.
  int items_ahead_ = 0;
  int failed_rows_ = 0;
};

SchedulerOptions PickOptions() {
  return {.blocks = Pick(1, 14),
          .max_sequences = Pick(1, 8),
          .token_budget = Pick(1, 70),
          .prefix_cache = Pick(0, 4) > 0,
          .plan_ahead = Pick(0, 2) > 0};
}

SchedulerStats Play(Simulation& simulation) {
  const int depth = Pick(1, 3);
  for (int step = 0; step < 120; ++step) {
    const int event = Pick(0, 19);
    if (event < 3) simulation.Arrive();
    if (event == 3) simulation.Cancel();
    if (event == 4 && Pick(0, 3) == 0) simulation.FailARowInFlight();
    if (simulation.in_flight() == depth || event > 15) simulation.Retire();
    simulation.Launch();
  }
  return simulation.DrainAndCheck();
}

TEST(SchedulerPropertyTest, EveryAnswerIsThatOfALoneRunAndNothingLeaks) {
  SchedulerStats seen;
  int items_ahead = 0;
  int64_t preemptions_while_ahead = 0;
  CheckProperty(600, [&] {
    Simulation simulation(PickOptions());
    const SchedulerStats stats = Play(simulation);
    seen.preemptions += stats.preemptions;
    seen.cache_hits += stats.cache_hits;
    items_ahead += simulation.items_ahead();
    if (simulation.items_ahead() > 0) preemptions_while_ahead += stats.preemptions;
  });
  EXPECT_GT(seen.preemptions, 100);
  EXPECT_GT(seen.cache_hits, 10'000);
  EXPECT_GT(items_ahead, 10'000);
  EXPECT_GT(preemptions_while_ahead, 50);
}

TEST(SchedulerPropertyTest, DraftsAndPacingChangeNoAnswer) {
  for (const auto method : {SpeculationMethod::kLookup, SpeculationMethod::kDraftModel}) {
    SchedulerStats seen;
    CheckProperty(300, [&] {
      SchedulerOptions options = PickOptions();
      options.prices = {{.weights = 1, .row = 0.02 * Pick(1, 9)}, {.weights = 0.1, .row = 0.02}};
      options.prefill_slowdown = Pick(0, 3);
      options.speculation = {method, Pick(1, 20), /*backs_off=*/Pick(0, 1) == 0, 23};
      Simulation simulation(options);
      const SchedulerStats stats = Play(simulation);
      seen.preemptions += stats.preemptions;
      seen.draft_tokens += stats.draft_tokens;
      seen.accepted_tokens += stats.accepted_tokens;
    });
    EXPECT_GT(seen.preemptions, 50);
    EXPECT_GT(seen.accepted_tokens, 5'000);
    EXPECT_GT(seen.draft_tokens - seen.accepted_tokens, 5'000);
  }
}

}  // namespace
}  // namespace sluice::test
