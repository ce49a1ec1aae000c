#pragma once

#include <memory>
#include <utility>

#include "engine/exec/executor.h"

namespace sluice {

// Runs the draft model. It samples as the request asks and with the request's own random numbers,
// so where the two models agree on the probabilities they choose the same token. Not thread-safe.
class Drafter {
 public:
  explicit Drafter(std::unique_ptr<Executor> executor) : executor_(std::move(executor)) {}

  const Ranks& ranks() const { return executor_->ranks(); }

  // Does the plan's `drafts`, and fills in its items' `draft` and its `draft_seconds`. An error
  // means that the device is lost.
  absl::Status Draft(StepPlan& plan);

 private:
  const std::unique_ptr<Executor> executor_;
};

}  // namespace sluice
