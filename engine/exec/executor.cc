#include "engine/exec/executor.h"

#include <algorithm>
#include <mutex>

#include "engine/base/status.h"

namespace sluice {
namespace {

// Each task is the one that plain decoding would have at its position.
void AppendSamples(const StepItem& item, Executor::Step& step) {
  const Request& request = *item.request;
  std::span<const TokenId> output = request.output;
  if (!item.draft.empty()) {
    std::vector<TokenId>& joined = step.outputs.emplace_back(request.output);
    joined.insert(joined.end(), item.draft.begin(), item.draft.end());
    output = joined;
  }
  for (int later = item.samples - 1; later >= 0; --later) {
    const int generated = item.end - later - static_cast<int>(request.prompt.size());
    SampleTask task = {.params = &request.sampling,
                       .prompt = request.prompt,
                       .output = output.first(generated - (item.ahead ? 1 : 0)),
                       .top_logprobs = request.logprobs,
                       .slot = later == 0 ? std::optional(item.slot) : std::nullopt,
                       .after_pending = item.ahead};
    if (request.constraint) {
      step.masked.push_back(
          {step.tasks.size(), &request, task.output.subspan(request.output.size())});
    } else if (generated < request.min_tokens) {
      task.banned = request.stop_ids;
    }
    step.output_rows.push_back(static_cast<int>(step.batch.tokens.size()) - 1 - later);
    step.tasks.push_back(task);
  }
}

void Append(const StepItem& item, Executor::Step& step) {
  const Request& request = *item.request;
  const auto first_row = static_cast<int>(step.batch.tokens.size());
  step.slices.push_back({first_row, item.end - item.begin, item.begin, item.blocks, item.slot});
  for (int position = item.begin; position < item.end; ++position) {
    step.batch.tokens.push_back(item.ahead ? kPendingToken : TokenAt(item, position));
  }
  for (int position = item.score_begin; position < item.score_end; ++position) {
    step.output_rows.push_back(first_row + position - item.begin);
    step.tasks.push_back(
        {.given = request.prompt[position + 1], .top_logprobs = request.prompt_logprobs});
  }
  AppendSamples(item, step);
}

// A layer stores all keys and values before any query reads them, so the bits stay the same.
std::vector<SequenceSlice> RowByRow(std::span<const SequenceSlice> slices) {
  std::vector<SequenceSlice> rows;
  for (const SequenceSlice& slice : slices) {
    for (int i = 0; i < slice.rows; ++i) {
      rows.push_back({slice.first_row + i, 1, slice.first_position + i, slice.blocks, slice.slot});
    }
  }
  return rows;
}

// After a draft that its constraint does not follow, no token is allowed, and the row fails.
void MakeMasks(int usable_tokens, Executor::Step& step) {
  for (auto& [task, request, draft, mask] : step.masked) {
    Constraint& constraint = *request->constraint;
    const std::span<const uint32_t> words =
        draft.empty() ? constraint.Mask(*request) : constraint.MaskAfter(*request, draft);
    mask.assign(words.begin(), words.end());
    if (mask.empty()) mask.resize((usable_tokens + 31) / 32);
    step.tasks[task].allowed = mask;
  }
}

// All ranks draw from the same logits, so a difference shows a fault in a device or a link.
absl::Status CheckAgreement(const std::vector<StepResult>& results) {
  const auto id = [](const SampleResult& result) { return result ? result->id : -1; };
  for (size_t rank = 1; rank < results.size(); ++rank) {
    if (std::ranges::equal(results[rank].rows, results[0].rows, {}, id, id)) continue;
    return absl::DataLossError(
        Message("ranks 0 and ", rank, " chose different tokens from the same logits."));
  }
  return absl::OkStatus();
}

}  // namespace

std::unique_ptr<Executor::Step> Executor::Submit(const StepPlan& plan) {
  auto step = std::make_unique<Step>();
  for (const StepItem& item : plan.items) Append(item, *step);
  // As one-token slices, drafts fit a GPU's recorded decodes and its split attention.
  const auto rows = std::ssize(step->batch.tokens);
  const bool as_decodes = StepsInFlight() > 1 && !step->outputs.empty() && rows <= most_slices_ &&
                          std::ssize(step->output_rows) == rows;
  step->batch.sequences = as_decodes ? RowByRow(step->slices) : step->slices;
  step->results.assign(ranks_->size(), {std::vector<SampleResult>(step->tasks.size())});
  // The masks are made while a GPU runs the forward pass, by the first rank that has launched it.
  std::once_flag masked;
  const auto launch = [&](Decoder& decoder, int rank) {
    decoder.Forward(step->batch, step->output_rows);
    std::call_once(masked, MakeMasks, usable_tokens_, *step);
    decoder.Sample(usable_tokens_, step->tasks, step->results[rank].rows);
    decoder.EndStep();
    return absl::OkStatus();
  };
  step->launch = StepMeter::Clock::now();
  ranks_->Run(launch).IgnoreError();  // It shows in the wait.
  return step;
}

absl::StatusOr<StepResult> Executor::Wait(std::unique_ptr<Step> step) {
  // With several steps in flight, only the device knows when it started this one.
  std::optional<double> device_seconds;
  RETURN_IF_ERROR(ranks_->Run([&](Decoder& decoder, int rank) {
    RETURN_IF_ERROR(decoder.WaitForStep());
    if (rank == 0 && StepsInFlight() > 1) {
      device_seconds = decoder.placements().back().backend->LastStepSeconds();
    }
    return absl::OkStatus();
  }));
  const StepMeter::Clock::time_point now = StepMeter::Clock::now();
  const std::chrono::duration<double> since_launch = now - step->launch;
  StepResult& result = step->results.front();
  result.seconds = device_seconds.value_or(since_launch.count());
  meter_.Record(step->slices, std::ssize(step->output_rows), result.seconds, now);
  RETURN_IF_ERROR(CheckAgreement(step->results));
  return std::move(result);
}

}  // namespace sluice
