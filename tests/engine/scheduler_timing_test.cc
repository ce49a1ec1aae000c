// The scheduler's choices that depend on time, on a simulated machine whose prices it must learn.

#include <gmock/gmock.h>

#include <deque>
#include <map>

#include "engine/base/random.h"
#include "engine/schedule/scheduler.h"
#include "tests/engine/toy_executor.h"
#include "tests/engine/updates.h"

namespace sluice::test {
namespace {

using enum SpeculationMethod;
using ::testing::ElementsAre;

constexpr int kBlocks = 2000;
constexpr int kBudget = 256;

// The machine reads its weights in the time of eight rows, and its draft model is a tenth the size.
constexpr double kWeightsSeconds = 0.04;
constexpr double kRowSeconds = 0.005;
constexpr double kDraftShare = 0.1;
// The guess is for a machine that reads 4 times and multiplies 8 times as fast.
constexpr ModelPrices kGuess = {.weights = kWeightsSeconds / 4, .row = kRowSeconds / 8};
constexpr ModelPrices kDraftGuess = {.weights = kGuess.weights * kDraftShare,
                                     .row = kGuess.row * kDraftShare};

// `copies_from` is how far back the answer copies from, or 0.
Request Task(int prompt_tokens, int max_tokens, int copies_from, uint64_t seed = 1) {
  Request request = {.sampling = {.top_k = copies_from}, .max_tokens = max_tokens};
  while (std::ssize(request.prompt) < prompt_tokens) {
    request.prompt.push_back(static_cast<TokenId>((seed = Mix64(seed)) % 1000));
  }
  return request;
}

class Machine {
 public:
  explicit Machine(SpeculationMethod method, int depth = 1, double prefill_slowdown = 0)
      : depth_(depth),
        scheduler_({.blocks = kBlocks,
                    .max_sequences = 128,
                    .token_budget = kBudget,
                    .plan_ahead = depth > 1,
                    .prices = {kGuess, method == kDraftModel ? kDraftGuess : ModelPrices()},
                    .prefill_slowdown = prefill_slowdown,
                    .speculation = {method, 15, true, 1000}}) {}

  void Add(const Request& request) {
    const SequenceId id = expected_.size();
    expected_[id] = ToyExecutor::Expected(request);
    scheduler_.Add(id, request);
  }

  // Retires a step, and returns its seconds.
  double Step() {
    while (in_flight_.size() < depth_ && Launch()) ++launches[in_flight_.size()];
    const auto [plan, result] = std::move(in_flight_.front());
    in_flight_.pop_front();
    for (const Update& update : scheduler_.Commit(plan, result)) {
      Accumulate(update, received_[update.id]);
    }
    return plan.draft_seconds + result.seconds;
  }

  // Returns the seconds that the answers took, which must be right.
  double Run(const std::vector<Request>& requests) {
    for (const Request& request : requests) Add(request);
    double seconds = 0;
    while (!scheduler_.idle()) seconds += Step();
    for (const auto& [id, update] : expected_) EXPECT_TRUE(SameAnswer(received_[id], update)) << id;
    return seconds;
  }

  SchedulerStats stats() const { return scheduler_.stats(); }

  int draft_right_percent = 0;
  std::map<size_t, int> launches;  // By the steps in flight after each.

 private:
  bool Launch() {
    StepPlan plan = scheduler_.Plan();
    if (plan.items.empty()) return false;
    EXPECT_TRUE(executor_.Draft(plan, draft_right_percent));
    int rounds = 0;
    for (const DraftItem& draft : plan.drafts) {
      rounds = std::max({rounds, draft.tokens, 1});
      const int rows = draft.end - draft.begin + std::max(draft.tokens - 1, 0);
      plan.draft_seconds += kDraftShare * kRowSeconds * rows;
    }
    plan.draft_seconds += kDraftShare * kWeightsSeconds * rounds;
    StepResult result = executor_.Run(plan);
    result.seconds = kWeightsSeconds;
    for (const StepItem& item : plan.items) result.seconds += kRowSeconds * (item.end - item.begin);
    in_flight_.emplace_back(std::move(plan), std::move(result));
    return true;
  }

  const size_t depth_;
  Scheduler scheduler_;
  ToyExecutor executor_{kBlocks};
  std::deque<std::pair<StepPlan, StepResult>> in_flight_;
  std::map<SequenceId, Update> expected_;
  std::map<SequenceId, Update> received_;
};

double SpeedUp(Machine& machine, const std::vector<Request>& requests) {
  return Machine(kNone).Run(requests) / machine.Run(requests);
}

TEST(PromptLookupTest, GuessesWhatFollowedTheLongestMatch) {
  PromptLookup lookup;
  Request request = {.prompt = {1, 2, 3, 4, 5, 9, 2, 3, 6, 7, 1}};
  lookup.Follow(request);
  EXPECT_EQ(lookup.Chance(0), 0);
  request.output = {2, 3};
  lookup.Follow(request);
  EXPECT_THAT(lookup.Guess(3), ElementsAre(4, 5, 9));
  request.output = {2, 3, 6};
  lookup.Follow(request);
  EXPECT_THAT(lookup.Guess(7), ElementsAre(7, 1, 2, 3, 6, 7, 1));
}

TEST(SpeculationTimingTest, LookupSpeedsUpCopying) {
  for (const int depth : {1, 2}) {
    Machine machine(kLookup, depth);
    EXPECT_GT(SpeedUp(machine, {Task(100, 600, 100)}), 2) << depth;
  }
}

// With 23 tokens, most pairs have been seen before, and tell nothing.
TEST(SpeculationTimingTest, LookupBacksOffFromMatchesThatMislead) {
  Machine machine(kLookup);
  EXPECT_GT(SpeedUp(machine, {Task(100, 1000, 0)}), 0.99);
}

TEST(SpeculationTimingTest, TwoStepsStayInFlightWhereItDoesNotHelp) {
  for (const SpeculationMethod method : {kLookup, kDraftModel}) {
    Machine machine(method, 2);
    machine.Run({Task(100, 1000, 0)});
    EXPECT_GT(machine.launches[2], 920);
  }
}

TEST(SpeculationTimingTest, ItBacksOffUnderLoad) {
  for (const SpeculationMethod method : {kLookup, kDraftModel}) {
    const auto drafts_each = [&](int streams) {
      std::vector<Request> requests(streams);
      for (int i = 0; i < streams; ++i) requests[i] = Task(30, 150, 30, i);
      Machine machine(method);
      machine.draft_right_percent = 90;
      EXPECT_GT(SpeedUp(machine, requests), 0.99) << streams;
      return machine.stats().draft_tokens / streams;
    };
    EXPECT_GT(drafts_each(1), 100);
    EXPECT_LT(drafts_each(100), 15);
  }
}

TEST(SpeculationTimingTest, APoorDraftModelCostsLittleAndIsTriedAgain) {
  Machine machine(kDraftModel);
  EXPECT_GT(SpeedUp(machine, {Task(100, 1000, 0)}), 0.97);
  EXPECT_EQ(machine.stats().accepted_tokens, 0);
  machine.draft_right_percent = 90;
  EXPECT_GT(SpeedUp(machine, {Task(100, 1000, 0, 2)}), 1.7);
}

TEST(SpeculationTimingTest, TheDraftModelSkipsALongPromptWithAShortAnswer) {
  Machine machine(kDraftModel);
  machine.draft_right_percent = 100;
  machine.Run({Task(2000, 20, 0)});
  EXPECT_EQ(machine.stats().draft_tokens, 0);
  machine.Run({Task(2000, 500, 0, 2)});
  EXPECT_GT(machine.stats().accepted_tokens, 400);
}

TEST(PacingTest, APromptSlowsStreamsByTheStatedFactor) {
  Machine machine(kNone, 1, 3);
  machine.Add(Task(4, 500, 0));
  double calm = 0;
  for (int step = 0; step < 20; ++step) calm = machine.Step();
  machine.Add(Task(2000, 1, 0, 2));
  std::vector<double> slowdowns;
  while (machine.stats().queued_tokens > 20) slowdowns.push_back(machine.Step() / calm);
  // The first steps go by the guess, in which a row is half as dear.
  EXPECT_LT(std::ranges::max(slowdowns), 5.5);
  EXPECT_THAT(std::span(slowdowns).subspan(3), ::testing::Each(::testing::DoubleNear(3, 0.4)));
  machine.Run({});
}

TEST(PacingTest, ALonePromptAndAQueueOfThemGetFullSteps) {
  constexpr double kFullStep = kWeightsSeconds + kBudget * kRowSeconds;
  Machine machine(kNone, 1, 3);
  machine.Add(Task(2 * kBudget, 100, 0));
  EXPECT_NEAR(machine.Step(), kFullStep, 1e-9);
  EXPECT_NEAR(machine.Step(), kFullStep, 1e-9);
  for (int i = 0; i < 30; ++i) machine.Add(Task(200, 1, 0, 2 + i));
  EXPECT_NEAR(machine.Step(), kFullStep, 1e-9);
  machine.Run({});
}

}  // namespace
}  // namespace sluice::test
