#include "engine/schedule/scheduler.h"

#include <gtest/gtest.h>

#include <deque>
#include <map>

#include "engine/base/limits.h"
#include "engine/schedule/request_check.h"
#include "tests/engine/toy_executor.h"
#include "tests/engine/updates.h"
#include "tests/support/caps.h"
#include "tests/support/status_matchers.h"

namespace sluice::test {
namespace {

using Shares = std::map<SequenceId, int>;

class SchedulerTest : public ::testing::Test {
 protected:
  static constexpr int kBudget = 64;
  static constexpr int kBlocks = 200;

  void Add(SequenceId id, int prompt_tokens, TokenId fill, int max_tokens = 1) {
    Add(id, {.prompt = std::vector(prompt_tokens, fill), .max_tokens = max_tokens});
  }

  void Add(SequenceId id, const Request& request) {
    expected_[id] = ToyExecutor::Expected(request);
    scheduler_.Add(id, request);
  }

  // Returns the tokens computed for each sequence.
  Shares Step() {
    const StepPlan plan = scheduler_.Plan();
    Shares shares;
    for (const StepItem& item : plan.items) shares[item.id] = item.end - item.begin;
    for (const Update& update : scheduler_.Commit(plan, executor_.Run(plan))) {
      Accumulate(update, received_[update.id]);
    }
    return shares;
  }

  void Drain() {
    while (!scheduler_.idle()) Step();
    for (const auto& [id, update] : expected_) EXPECT_TRUE(SameAnswer(received_[id], update)) << id;
  }

  Scheduler scheduler_{{.blocks = kBlocks, .max_sequences = 8, .token_budget = kBudget}};
  ToyExecutor executor_{kBlocks};
  std::map<SequenceId, Update> expected_;
  std::map<SequenceId, Update> received_;
};

TEST_F(SchedulerTest, AFullyCachedPromptStillComputesItsLastToken) {
  Add(1, 3 * kBlockTokens, 7, 4);
  Drain();
  Add(2, 3 * kBlockTokens, 7, 4);
  Drain();
  Add(3, 3 * kBlockTokens + 5, 7, 4);
  Drain();
  EXPECT_EQ(received_[1].cached_tokens, 0);
  EXPECT_EQ(received_[2].cached_tokens, 2 * kBlockTokens);
  EXPECT_EQ(received_[3].cached_tokens, 3 * kBlockTokens);
  EXPECT_EQ(scheduler_.stats().cache_queries, 9 * kBlockTokens + 5);
  EXPECT_EQ(scheduler_.stats().cache_hits, 5 * kBlockTokens);
}

TEST_F(SchedulerTest, ALongPrefillSharesTheBudgetWithAShortOne) {
  Add(1, 20 * kBudget, 1);
  Add(2, 10 * kBudget, 2);
  EXPECT_EQ(Step(), (Shares{{1, kBudget}}));
  Add(3, 8, 3, 2);
  EXPECT_EQ(Step(), (Shares{{1, kBudget - 8}, {3, 8}}));
  EXPECT_EQ(Step(), (Shares{{1, kBudget - 1}, {3, 1}}));
  Drain();
}

TEST_F(SchedulerTest, ShortPromptsCannotStarveALongOne) {
  Add(1, 20 * kBudget, 0);
  for (int id = 2; id < 50; ++id) Add(id, 16, id);
  for (int step = 0; step < 10; ++step) EXPECT_EQ(Step()[1], kBudget / 2);
  Drain();
}

TEST_F(SchedulerTest, ShortPromptsDoNotTakeTheRoomThatALongOneWaitsFor) {
  Add(1, 2000, 1, 100);
  Add(2, 2000, 2);
  Add(3, 4, 3);
  while (received_[1].finish == Finish::kNone) EXPECT_EQ(Step().size(), 1);
  Drain();
}

TEST_F(SchedulerTest, RequestsThatArriveTogetherComputeACommonPrefixOnce) {
  for (int id = 1; id <= 4; ++id) Add(id, 10 * kBudget + 1, 9);
  Drain();
  for (int id = 2; id <= 4; ++id) EXPECT_GE(received_[id].cached_tokens, 9 * kBudget);
}

TEST_F(SchedulerTest, BlocksOfACancelledSequenceOutliveItsStep) {
  Add(1, 40, 1);
  const StepPlan plan = scheduler_.Plan();
  EXPECT_EQ(scheduler_.End(1, Finish::kAbort)->finish, Finish::kAbort);
  EXPECT_EQ(scheduler_.stats().blocks_held, 3);
  EXPECT_TRUE(scheduler_.Commit(plan, executor_.Run(plan)).empty());
  EXPECT_EQ(scheduler_.stats().blocks_held, 0);
}

TEST_F(SchedulerTest, AFailedRowEndsItsSequenceAlone) {
  Add(1, 4, 1, 3);
  Add(2, 4, 2, 3);
  const StepPlan plan = scheduler_.Plan();
  StepResult result = executor_.Run(plan);
  result.rows[0].reset();
  const std::vector<Update> updates = scheduler_.Commit(plan, result);
  ASSERT_EQ(updates.size(), 2);
  EXPECT_EQ(updates[0].finish, Finish::kError);
  EXPECT_EQ(updates[1].finish, Finish::kNone);
  EXPECT_EQ(Step(), (Shares{{2, 1}}));
}

TEST_F(SchedulerTest, ARowThatFailsOnCachedBlocksIsTriedOnceWithoutThem) {
  const auto fail_step = [this] {
    const StepPlan plan = scheduler_.Plan();
    StepResult result = executor_.Run(plan);
    result.rows.back().reset();
    return std::pair(plan.items.at(0).begin, scheduler_.Commit(plan, result).size());
  };
  Add(1, 3 * kBlockTokens, 7);
  Drain();
  scheduler_.Add(2, {.prompt = std::vector(3 * kBlockTokens, 7), .max_tokens = 1});
  EXPECT_EQ(fail_step(), std::pair(2 * kBlockTokens, size_t{0}));
  EXPECT_EQ(fail_step(), std::pair(0, size_t{1}));
  EXPECT_TRUE(scheduler_.idle());
  Add(3, 3 * kBlockTokens, 7);
  Drain();
  EXPECT_EQ(received_[3].cached_tokens, 0);
}

TEST_F(SchedulerTest, OnlyEqualSaltsShareCachedBlocks) {
  SequenceId id = 0;
  const auto cached_tokens = [&](const std::string& salt) {
    Add(++id, {.prompt = std::vector(2 * kBlockTokens + 1, 7), .cache_salt = salt});
    Drain();
    return received_[id].cached_tokens;
  };
  const std::vector<std::string> salts = {"", "a", "b", std::string("a\0", 2)};
  for (const std::string& salt : salts) EXPECT_EQ(cached_tokens(salt), 0);
  for (const std::string& salt : salts) EXPECT_EQ(cached_tokens(salt), 2 * kBlockTokens);
}

TEST_F(SchedulerTest, ASaltCannotStandInForTheFirstBlock) {
  const std::vector<TokenId> block(kBlockTokens, 7);
  Add(1, 3 * kBlockTokens, 7);
  Drain();
  Add(2,
      {.prompt = std::vector(2 * kBlockTokens, 7),
       .cache_salt = {reinterpret_cast<const char*>(block.data()), std::span(block).size_bytes()}});
  Drain();
  EXPECT_EQ(received_[2].cached_tokens, 0);
}

class PriorityTest : public SchedulerTest {
 protected:
  void AddAt(int priority, SequenceId id, int prompt_tokens, int max_tokens = 1) {
    Add(id, {.prompt = std::vector<TokenId>(prompt_tokens, id),
             .max_tokens = max_tokens,
             .priority = priority});
  }

  void StepUntilDecoding(SequenceId id) {
    while (received_[id].tokens.empty()) Step();
  }
};

TEST_F(PriorityTest, LowerValuesRunFirstAndEqualsByArrival) {
  AddAt(5, 1, kBudget);
  AddAt(0, 2, kBudget);
  AddAt(-3, 3, kBudget);
  AddAt(0, 4, kBudget);
  for (const SequenceId id : {3, 2, 4, 1}) EXPECT_EQ(Step(), (Shares{{id, kBudget}}));
  Drain();
}

TEST_F(PriorityTest, AnUrgentPromptOvertakesOneThatIsUnderWay) {
  AddAt(0, 1, 10 * kBudget);
  Step();
  AddAt(-1, 2, 2 * kBudget);
  EXPECT_EQ(Step(), (Shares{{2, kBudget}}));
  EXPECT_EQ(scheduler_.stats().preemptions, 0);
  Drain();
}

TEST_F(PriorityTest, AnUrgentRequestTakesTheSlotOfTheLeastUrgent) {
  for (int id = 1; id <= 8; ++id) AddAt(id == 3 ? 2 : 1, id, 4, 50);
  Step();
  AddAt(2, 9, 4);
  EXPECT_FALSE(Step().contains(9)) << "equals do not preempt";
  AddAt(0, 10, 4);
  const Shares shares = Step();
  EXPECT_TRUE(shares.contains(10) && !shares.contains(3));
  EXPECT_EQ(scheduler_.stats().preemptions, 1);
  Drain();
}

TEST_F(PriorityTest, AnUrgentRequestTakesNoMoreBlocksThanItNeeds) {
  for (int id = 1; id <= 3; ++id) AddAt(id, id, 60 * kBlockTokens, 100);
  StepUntilDecoding(3);
  AddAt(0, 4, 60 * kBlockTokens);
  EXPECT_EQ(Step(), (Shares{{1, 1}, {2, 1}, {4, kBudget - 2}}));
  Drain();
}

TEST_F(PriorityTest, NobodyIsPreemptedInVainOrStalledByAnUrgentRequestThatMustWait) {
  AddAt(0, 1, 150 * kBlockTokens, 20);
  StepUntilDecoding(1);
  AddAt(5, 2, 20 * kBlockTokens);
  Step();
  AddAt(1, 3, 100 * kBlockTokens);
  AddAt(5, 4, 4);
  EXPECT_EQ(Step(), (Shares{{1, 1}, {2, kBudget - 1}}));
  Drain();
  EXPECT_EQ(scheduler_.stats().preemptions, 0);
}

TEST_F(PriorityTest, WhenBlocksRunOutTheLeastUrgentYieldsThoughItIsOldest) {
  AddAt(1, 1, 90 * kBlockTokens, 400);
  StepUntilDecoding(1);
  AddAt(0, 2, 90 * kBlockTokens, 400);
  StepUntilDecoding(2);
  while (received_[2].finish == Finish::kNone) ASSERT_TRUE(Step().contains(2));
  EXPECT_EQ(scheduler_.stats().preemptions, 1);
  Drain();
}

class PlanAheadTest : public ::testing::Test {
 protected:
  static constexpr int kBlocks = 4;

  static Request Decoding(int prompt_tokens, int max_tokens, TokenId fill = 1) {
    return {.prompt = std::vector(prompt_tokens, fill), .max_tokens = max_tokens};
  }

  std::vector<StepItem> Launch() {
    const StepPlan plan = scheduler_.Plan();
    if (!plan.items.empty()) in_flight_.emplace_back(plan, executor_.Run(plan));
    return plan.items;
  }

  void Retire() {
    for (const Update& update : scheduler_.Commit(in_flight_[0].first, in_flight_[0].second)) {
      Accumulate(update, received_[update.id]);
    }
    in_flight_.pop_front();
  }

  void Drain() {
    while (!scheduler_.idle()) {
      if (in_flight_.size() == 2 || Launch().empty()) Retire();
    }
  }

  Scheduler scheduler_{
      {.blocks = kBlocks, .max_sequences = 4, .token_budget = 32, .plan_ahead = true}};
  ToyExecutor executor_{kBlocks};
  std::deque<std::pair<StepPlan, StepResult>> in_flight_;
  std::map<SequenceId, Update> received_;
};

TEST_F(PlanAheadTest, GoesOnePositionPastTheTokenInFlightAndNeverPastMaxTokens) {
  scheduler_.Add(1, Decoding(15, 3));
  EXPECT_FALSE(Launch().at(0).ahead);
  for (const int position : {15, 16}) {
    const StepItem item = Launch().at(0);
    EXPECT_TRUE(item.ahead && item.samples);
    EXPECT_EQ(item.begin, position);
    EXPECT_EQ(scheduler_.stats().queued_tokens, 0);
    EXPECT_TRUE(Launch().empty());
    Retire();
  }
  EXPECT_TRUE(Launch().empty());
  Retire();
  EXPECT_TRUE(SameAnswer(received_[1], ToyExecutor::Expected(Decoding(15, 3))));
}

TEST_F(PlanAheadTest, AStopLeavesTheStepAfterItUnused) {
  Request request = Decoding(4, 9);
  request.stop_ids = {ToyExecutor::Expected(request).tokens[0].id};
  scheduler_.Add(1, request);
  Launch();
  Launch();
  Retire();
  EXPECT_EQ(received_[1].finish, Finish::kStop);
  EXPECT_EQ(scheduler_.stats().running, 0);
  EXPECT_EQ(scheduler_.stats().blocks_held, 1);
  EXPECT_TRUE(Launch().empty());
  Retire();
  EXPECT_EQ(received_[1].tokens.size(), 1);
  EXPECT_EQ(scheduler_.stats().blocks_held, 0);
}

TEST_F(PlanAheadTest, ABlockThatEndsInAPendingTokenIsCachedOnlyIfTheTokenArrives) {
  const Request first = Decoding(kBlockTokens - 1, 9);
  Request follower = Decoding(kBlockTokens + 1, 2);
  follower.prompt[kBlockTokens - 1] = ToyExecutor::Expected(first).tokens[0].id;
  SequenceId id = 0;
  for (const bool arrives : {false, true}) {
    scheduler_.Add(++id, first);
    Launch();
    Launch();
    if (arrives) Retire();
    scheduler_.End(id, Finish::kAbort);
    Drain();
    scheduler_.Add(++id, follower);
    EXPECT_EQ(Launch().at(0).begin, arrives ? kBlockTokens : 0);
    // Pushes the follower's own block out of the cache.
    scheduler_.Add(100 + id, Decoding(kBlocks * kBlockTokens, 0, 7));
    Drain();
    EXPECT_TRUE(SameAnswer(received_[id], ToyExecutor::Expected(follower)));
  }
}

TEST_F(PlanAheadTest, ADecodeThatNeedsABlockDoesNotWaitOutANewerPrefill) {
  scheduler_.Add(1, Decoding(kBlockTokens, 5));
  scheduler_.Add(2, Decoding(3 * kBlockTokens, 0, 2));
  ASSERT_EQ(Launch().size(), 2);
  EXPECT_TRUE(Launch().empty());
  EXPECT_EQ(scheduler_.stats().preemptions, 0);
  Retire();
  EXPECT_EQ(Launch().at(0).id, 1);
  EXPECT_EQ(scheduler_.stats().preemptions, 1);
}

TEST_F(PlanAheadTest, AnUrgentRequestWaitsOnlyForTheStepsInFlight) {
  scheduler_.Add(1, Decoding(2 * kBlockTokens, 30));
  Launch();
  Request urgent = Decoding(3 * kBlockTokens, 1, 2);
  urgent.priority = -1;
  scheduler_.Add(2, urgent);
  EXPECT_TRUE(Launch().empty());
  Retire();
  EXPECT_EQ(Launch().at(0).id, 2);
  Drain();
  EXPECT_TRUE(SameAnswer(received_[1], ToyExecutor::Expected(Decoding(2 * kBlockTokens, 30))));
}

TEST(CheckRequest, TakesListsUpToTheirLimits) {
  UnderCaps({}, [] {
    const auto check = [](Request request) {
      request.prompt = {1};
      return CheckRequest(request, /*vocab_size=*/2, /*max_model_len=*/2);
    };
    const auto stop_ids = [&](size_t n) { return check({.stop_ids = std::vector<TokenId>(n)}); };
    const auto salt = [&](size_t n) { return check({.cache_salt = std::string(n, 's')}); };
    const auto biases = [&](size_t n) {
      return check({.sampling = {.logit_bias = std::vector<std::pair<TokenId, float>>(n)}});
    };
    ASSERT_OK(stop_ids(kMaxStopTokenIds));
    ASSERT_OK(salt(kMaxSaltBytes));
    ASSERT_OK(biases(kMaxLogitBiasEntries));
    EXPECT_THAT(stop_ids(kMaxStopTokenIds + 1), FailsWith("the limit is 4096"));
    EXPECT_THAT(salt(kMaxSaltBytes + 1), FailsWith("the limit is 1024"));
    EXPECT_THAT(biases(kMaxLogitBiasEntries + 1), FailsWith("the limit is 262144"));
  });
}

}  // namespace
}  // namespace sluice::test
