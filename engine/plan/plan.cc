#include "engine/plan/plan.h"

#include <algorithm>

#include "engine/base/status.h"

namespace sluice {
namespace {

constexpr int kDefaultLength = 1000;

absl::StatusOr<RequestLengths> LengthsWithin(int context, std::optional<int> input,
                                             std::optional<int> output) {
  const auto beside = [&](std::optional<int> other) {
    return std::clamp(other ? context - *other : context / 2, 1, kDefaultLength);
  };
  const RequestLengths lengths = {input.value_or(beside(output)), output.value_or(beside(input))};
  if (lengths.input + lengths.output <= context) return lengths;
  return InvalidArgument("--input-len and --output-len add up to ", lengths.input + lengths.output,
                         " tokens, but the context is ", context,
                         ". Lower them, or set --max-model-len to see what would hold them.");
}

absl::Status AddLimits(Plan& plan) {
  const int replicas = plan.deployment.options.replicas_on_device;
  if (replicas > 1) {
    plan.replicas = LimitsByBatch(plan.fit, plan.deployment, plan.lengths, replicas);
  }
  Deployment alone = plan.deployment;
  alone.options.replicas_on_device = 1;
  ASSIGN_OR_RETURN(const Fit fit, PlanFit(plan.model, alone));
  plan.one_worker = LimitsByBatch(fit, alone, plan.lengths, replicas);
  return absl::OkStatus();
}

std::vector<std::string> NotesOn(const Plan& plan) {
  const EngineOptions& options = plan.deployment.options;
  std::vector<std::string> notes = plan.fit.kv.notices;
  if (plan.model.needs_other_files) {
    notes.push_back(Message("A worker does not make ", options.quantization,
                            " from these files. Serve a copy of the model in that format."));
  }
  if (plan.deployment.draft) {
    notes.emplace_back("The memory includes the draft model's. The speeds are those without it.");
  }
  if (options.replicas_on_device > 1 && plan.deployment.gpu) {
    notes.emplace_back("These replicas share their GPUs. If each has its own, plan one of them.");
  }
  const DType activations = plan.fit.devices.back().stage.activations;
  if (plan.model.config.dtype == DType::kFloat32 && activations != DType::kFloat32 &&
      options.dtype == "auto") {
    notes.push_back(Message("A GPU narrows this float32 model to ", NameOf(activations),
                            ". --dtype float32 keeps it as it is."));
  }
  return notes;
}

}  // namespace

absl::StatusOr<Plan> MakePlan(std::string name, PlannedModel model, Deployment deployment,
                              std::optional<int> input_tokens, std::optional<int> output_tokens) {
  Plan plan = {std::move(name), std::move(model), std::move(deployment)};
  ASSIGN_OR_RETURN(plan.fit, PlanFit(plan.model, plan.deployment));
  plan.notes = NotesOn(plan);
  if (!plan.fit.verdict.ok()) {
    plan.remedies = FindRemedies(plan.model, plan.deployment,
                                 input_tokens.value_or(1) + output_tokens.value_or(1));
    if (!plan.remedies.empty() && plan.remedies.front().flags.front() == "--max-model-len") {
      plan.notes.emplace_back(
          "A shorter context also needs less workspace. The table counts that, and the first line "
          "does not.");
    }
    return plan;
  }
  ASSIGN_OR_RETURN(plan.lengths,
                   LengthsWithin(plan.fit.kv.max_model_len, input_tokens, output_tokens));
  RETURN_IF_ERROR(AddLimits(plan));
  return plan;
}

}  // namespace sluice
