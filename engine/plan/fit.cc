#include "engine/plan/fit.h"

#include <algorithm>

#include "engine/base/status.h"
#include "engine/device.h"
#include "engine/draft_model.h"

namespace sluice {
namespace {

// A worker's code and libraries, and the tokenizer that it keeps for routers.
uint64_t ProgramBytes(const ModelSpec& spec) { return (24UL << 20) + 128UL * spec.vocab_size; }

std::vector<Stage> StagesOf(const ModelConfig& config, const Deployment& deployment) {
  const ModelSpec& spec = config.spec;
  const Extent on_gpu = GpuLayers(spec, deployment.options);
  if (!deployment.gpu || on_gpu.count == 0) return {{.layers = {0, spec.layers}}};
  const Hardware& gpu = *deployment.gpu;
  std::vector<Stage> stages;
  if (on_gpu.first > 0) stages.push_back({.layers = {0, on_gpu.first}});
  stages.push_back({on_gpu, GpuActivations(config, deployment.options),
                    GpuInfo{gpu.name, gpu.capability, gpu.memory_bytes, gpu.bytes_per_second}});
  return stages;
}

std::optional<PartFootprint> FootprintOfDraft(const Deployment& deployment, bool on_gpu) {
  if (!deployment.draft) return std::nullopt;
  const ModelConfig& config = deployment.draft->config;
  const Deployment alone = {DraftOptions(deployment.options, on_gpu), deployment.cpu,
                            on_gpu ? deployment.gpu : std::nullopt};
  return PartFootprint(config.spec, deployment.draft->weights, WholeModel(config.spec).shard,
                       StagesOf(config, alone).front(), alone.options);
}

// Makes the checks that a worker makes before it loads.
absl::StatusOr<KvHome> HomeAfterLoading(const DeviceBudget& budget, const Deployment& deployment) {
  const EngineOptions& options = deployment.options;
  if (!budget.stage.gpu) {
    const uint64_t share = deployment.cpu.memory_bytes / options.replicas_on_device;
    RETURN_IF_ERROR(CheckWeightsFitHost(budget.weight_bytes, share));
    return KvHome{.host_bytes = share - std::min(share, budget.BytesWithoutKv()),
                  .block_bytes = budget.block_bytes};
  }
  EngineOptions alone = options;
  alone.replicas_on_device = 1;
  const GpuShare empty = {budget.GpuMemory(budget.overhead_bytes, alone),
                          options.gpu_memory_utilization, options.replicas_on_device};
  RETURN_IF_ERROR(
      CheckWeightsFitGpu(budget.weight_bytes, empty, options.kv_cache_tokens.has_value()));
  return KvHome{.gpu = budget.GpuMemory(budget.BytesWithoutKv(), options),
                .block_bytes = budget.block_bytes};
}

absl::StatusOr<KvPlan> PlanMemory(const ModelSpec& spec, const std::vector<DeviceBudget>& budgets,
                                  const Deployment& deployment) {
  std::vector<KvHome> homes;
  for (const DeviceBudget& budget : budgets) {
    ASSIGN_OR_RETURN(homes.emplace_back(), HomeAfterLoading(budget, deployment));
  }
  return PlanPool(spec, deployment.options, homes);
}

std::vector<DeviceBudget> FullestOfEachStage(const std::vector<DeviceBudget>& budgets, int blocks) {
  const auto total = [&](const DeviceBudget& budget) {
    return budget.BytesWithoutKv() + blocks * budget.block_bytes;
  };
  std::vector<DeviceBudget> fullest;
  for (const DeviceBudget& budget : budgets) {
    if (fullest.empty() || fullest.back().stage.layers != budget.stage.layers) {
      fullest.push_back(budget);
    } else if (total(budget) > total(fullest.back())) {
      fullest.back() = budget;
    }
  }
  return fullest;
}

}  // namespace

uint64_t Fit::WeightBytesPerRank() const {
  std::vector<uint64_t> bytes(footprint.front().size());
  for (const std::vector<PartFootprint>& ranks : footprint) {
    for (size_t rank = 0; rank < ranks.size(); ++rank) bytes[rank] += ranks[rank].weight_bytes();
  }
  return std::ranges::max(bytes);
}

absl::StatusOr<Fit> PlanFit(const PlannedModel& model, const Deployment& deployment) {
  const ModelSpec& spec = model.config.spec;
  const EngineOptions& options = deployment.options;
  RETURN_IF_ERROR(CheckContext(spec.max_positions, options.max_model_len));
  ASSIGN_OR_RETURN(const std::vector<Shard> shards,
                   PlanShards(spec, model.weights.Cuts(), options.tensor_parallel_size));
  const std::vector<Stage> stages = StagesOf(model.config, deployment);
  Fit fit = {.footprint = FootprintOfReplica(spec, model.weights, shards, stages, options)};
  const auto draft_footprint = FootprintOfDraft(deployment, stages.back().gpu.has_value());
  const PartFootprint* draft = draft_footprint ? &*draft_footprint : nullptr;
  fit.limits = ChooseLimits(spec, fit.footprint, draft, options);
  for (const Stage& stage : stages) {
    const PartFootprint whole(spec, WeightSurvey(), WholeModel(spec).shard, stage, options);
    fit.kv_bytes_per_token += whole.KvBlockBytes() / kBlockTokens;
  }

  std::vector<DeviceBudget> budgets = BudgetsOf(fit.footprint, draft, fit.limits, options);
  if (!stages.front().gpu) budgets.front().overhead_bytes += ProgramBytes(spec);
  absl::StatusOr<KvPlan> kv = PlanMemory(spec, budgets, deployment);
  if (!kv.ok() && !absl::IsResourceExhausted(kv.status())) return kv.status();
  fit.verdict = kv.status();
  fit.kv = std::move(kv).value_or(KvPlan());
  fit.devices = FullestOfEachStage(budgets, fit.kv.blocks);
  return fit;
}

}  // namespace sluice
