#include "engine/exec/drafter.h"

#include <algorithm>
#include <chrono>
#include <deque>

namespace sluice {
namespace {

// The first round closes the draft model's gaps, and each guesses one token. With `ahead`, the
// tokens of the round before are still on the device.
StepPlan PlanRound(const StepPlan& plan, int round, bool ahead) {
  StepPlan step;
  for (const DraftItem& draft : plan.drafts) {
    if (round > 0 && round >= draft.tokens) continue;
    StepItem& item = step.items.emplace_back(plan.items[draft.item]);
    item.end = draft.end + round;
    item.begin = round == 0 ? draft.begin : item.end - 1;
    item.samples = draft.tokens > 0 ? 1 : 0;
    item.ahead = ahead;
  }
  return step;
}

// A row that failed gives 0, as it does on the device: a guess like any other.
void TakeRound(const StepResult& result, int round, StepPlan& plan) {
  auto row = result.rows.begin();
  for (const DraftItem& draft : plan.drafts) {
    if (round >= draft.tokens) continue;
    plan.items[draft.item].draft.push_back(row->has_value() ? (*row)->id : 0);
    ++row;
  }
}

}  // namespace

absl::Status Drafter::Draft(StepPlan& plan) {
  const auto start = std::chrono::steady_clock::now();
  int rounds = 1;
  bool constrained = false;  // A mask needs the token before it.
  for (const DraftItem& draft : plan.drafts) {
    rounds = std::max(rounds, draft.tokens);
    constrained |= plan.items[draft.item].request->constraint != nullptr;
  }
  const size_t most_in_flight = constrained ? 1 : std::min(executor_->StepsInFlight(), 2);
  std::deque<std::unique_ptr<Executor::Step>> in_flight;
  absl::Status status;
  for (int submitted = 0, taken = 0; taken < (status.ok() ? rounds : submitted);) {
    if (status.ok() && submitted < rounds && in_flight.size() < most_in_flight) {
      in_flight.push_back(executor_->Submit(PlanRound(plan, submitted++, !in_flight.empty())));
      continue;
    }
    const absl::StatusOr<StepResult> result = executor_->Wait(std::move(in_flight.front()));
    in_flight.pop_front();
    status.Update(result.status());
    if (status.ok()) TakeRound(*result, taken, plan);
    ++taken;
  }
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  plan.draft_seconds = took.count();
  return status;
}

}  // namespace sluice
