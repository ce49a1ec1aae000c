#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "engine/exec/ranks.h"
#include "engine/exec/step_meter.h"
#include "engine/schedule/step.h"

namespace sluice {

// Turns step plans into decoder calls. Not thread-safe.
class Executor {
 public:
  // A step that was submitted, with the memory that its ops read and write.
  struct Step {
    struct Masked {
      size_t task = 0;
      const Request* request = nullptr;
      std::span<const TokenId> draft;  // Before the task's token.
      std::vector<uint32_t> mask;
    };

    Batch batch;
    std::vector<SequenceSlice> slices;  // One for each item, however the batch is cut.
    std::vector<int> output_rows;
    std::vector<SampleTask> tasks;
    std::deque<std::vector<TokenId>> outputs;  // With drafts.
    std::vector<Masked> masked;                // Valid during Submit.
    std::vector<StepResult> results;           // By rank.
    StepMeter::Clock::time_point launch;
  };

  // Ids from `usable_tokens` on are never sampled. `most_slices` is the decoders' limit on
  // sequences.
  Executor(std::unique_ptr<Ranks> ranks, int usable_tokens, int most_slices,
           std::vector<MeteredDevice> devices)
      : ranks_(std::move(ranks)),
        usable_tokens_(usable_tokens),
        most_slices_(most_slices),
        meter_(std::move(devices)) {}

  // How many steps may be submitted and not yet waited for. Above 1, items may be `ahead`.
  int StepsInFlight() const { return (*ranks_)[0].StepsInFlight(); }

  Ranks& ranks() const { return *ranks_; }
  // Hears of each step that is waited for.
  StepMeter& meter() { return meter_; }

  // Launches a plan that is not empty. Steps run in the order of submission.
  std::unique_ptr<Step> Submit(const StepPlan& plan);

  // Every step is waited for, oldest first. An error means that a device or a rank is lost.
  absl::StatusOr<StepResult> Wait(std::unique_ptr<Step> step);

 private:
  const std::unique_ptr<Ranks> ranks_;
  const int usable_tokens_;
  const int most_slices_;
  StepMeter meter_;
};

}  // namespace sluice
