#include "engine/schedule/scheduler.h"

#include <gtest/gtest.h>

#include <map>

#include "tests/engine/toy_executor.h"
#include "tests/engine/updates.h"

namespace sluice::test {
namespace {

using Shares = std::map<SequenceId, int>;

class SchedulerTest : public ::testing::Test {
 protected:
  static constexpr int kBudget = 64;
  static constexpr int kBlocks = 200;

  void Add(SequenceId id, int prompt_tokens, TokenId fill, int max_tokens = 1) {
    const Request request = {.prompt = std::vector(prompt_tokens, fill), .max_tokens = max_tokens};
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

}  // namespace
}  // namespace sluice::test
