#include "engine/budget.h"

#include <algorithm>

#include "engine/base/status.h"

namespace sluice {
namespace {

constexpr DecoderLimits kCpuDefaults = {.rows = 512, .sequences = 128};
constexpr DecoderLimits kGpuDefaults = {.rows = 2048, .sequences = 256};
constexpr int kFewestDefaultRows = 128;

DecoderLimits LimitsFor(const ModelSpec& spec, const EngineOptions& options, DecoderLimits wished) {
  // The context is settled with the pool, which comes after the workspace. It is at most this.
  int positions = std::min(spec.max_positions, options.max_model_len.value_or(spec.max_positions));
  if (options.kv_cache_tokens) {
    positions = std::min(positions, BlocksFor(*options.kv_cache_tokens) * kBlockTokens);
  }
  const int rows = options.max_num_batched_tokens.value_or(wished.rows);
  return {.rows = rows,
          .sequences = std::min(options.max_num_seqs.value_or(wished.sequences), rows),
          .positions = positions};
}

absl::StatusOr<KvPlan> PlanKvCache(const ModelSpec& spec, const EngineOptions& options,
                                   const KvHome& home) {
  const KvWishes wishes = {.model_positions = spec.max_positions,
                           .max_sequences = options.max_num_seqs.value_or(kCpuDefaults.sequences),
                           .max_model_len = options.max_model_len,
                           .kv_cache_tokens = options.kv_cache_tokens,
                           .block_bytes = home.block_bytes};
  if (!home.gpu) return PlanHostKvCache(wishes, home.host_bytes);
  return PlanGpuKvCache(wishes,
                        {*home.gpu, options.gpu_memory_utilization, options.replicas_on_device});
}

// The tokens that the GPUs would have room for, or 0 if that is fewer than the flags ask.
int GpuPoolTokens(const ModelSpec& spec, const ReplicaFootprint& footprint,
                  const PartFootprint* draft, const DecoderLimits& limits,
                  const EngineOptions& options) {
  std::vector<KvHome> homes;
  for (const DeviceBudget& budget : BudgetsOf(footprint, draft, limits, options)) {
    if (!budget.stage.gpu) continue;
    homes.push_back({.gpu = budget.GpuMemory(budget.BytesWithoutKv(), options),
                     .block_bytes = budget.block_bytes});
  }
  return PlanPool(spec, options, homes).value_or(KvPlan()).blocks * kBlockTokens;
}

}  // namespace

absl::StatusOr<KvPlan> PlanPool(const ModelSpec& spec, const EngineOptions& options,
                                const std::vector<KvHome>& homes) {
  KvPlan smallest;
  for (const KvHome& home : homes) {
    ASSIGN_OR_RETURN(KvPlan plan, PlanKvCache(spec, options, home));
    if (smallest.blocks == 0 || plan.blocks < smallest.blocks) smallest = std::move(plan);
  }
  return smallest;
}

DeviceMemory DeviceBudget::GpuMemory(uint64_t own_bytes, const EngineOptions& options) const {
  const uint64_t total = stage.gpu ? stage.gpu->memory_bytes : 0;
  const uint64_t others = options.replicas_on_device - 1;
  const uint64_t stated_pool = BlocksFor(options.kv_cache_tokens.value_or(0)) * block_bytes;
  const uint64_t taken = own_bytes + others * (BytesWithoutKv() + stated_pool);
  return {.total = total, .available = total - std::min(total, taken), .held = own_bytes};
}

bool RanksShareDevice(const Stage& stage, const EngineOptions& options) {
  return !stage.gpu || options.ranks_share_gpu;
}

std::vector<MeteredDevice> MeteredDevices(const ReplicaFootprint& footprint,
                                          const EngineOptions& options) {
  std::vector<MeteredDevice> devices;
  for (const std::vector<PartFootprint>& ranks : footprint) {
    const Stage& stage = ranks.front().stage();
    MeteredDevice& device = devices.emplace_back(MeteredDevice{.on_gpu = stage.gpu.has_value()});
    for (const PartFootprint& part : ranks) device.cost += part.cost();
    const double count = RanksShareDevice(stage, options) ? 1 : static_cast<double>(ranks.size());
    if (options.memory_bandwidth && &ranks == &footprint.back()) {
      device.bytes_per_second = count * *options.memory_bandwidth * 1e9;
    } else if (stage.gpu) {
      device.bytes_per_second = count * stage.gpu->peak_bytes_per_second;
    }
  }
  return devices;
}

std::vector<DeviceBudget> BudgetsOf(const ReplicaFootprint& footprint, const PartFootprint* draft,
                                    const DecoderLimits& limits, const EngineOptions& options) {
  std::vector<DeviceBudget> budgets;
  const auto add = [&](const PartFootprint& part) {
    DeviceBudget& budget = budgets.back();
    budget.weight_bytes += part.weight_bytes();
    budget.workspace_bytes += part.WorkspaceBytes(limits);
    budget.overhead_bytes += part.overhead_bytes();
    budget.block_bytes += part.KvBlockBytes();
  };
  for (const std::vector<PartFootprint>& ranks : footprint) {
    for (const PartFootprint& part : ranks) {
      if (&part == &ranks.front() || !RanksShareDevice(part.stage(), options)) {
        budgets.push_back({part.stage()});
      }
      add(part);
      if (draft != nullptr && &part == &footprint.back().front()) add(*draft);
    }
  }
  return budgets;
}

DecoderLimits ChooseLimits(const ModelSpec& spec, const ReplicaFootprint& footprint,
                           const PartFootprint* draft, const EngineOptions& options) {
  // With layers on the CPU, it sets the pace.
  DecoderLimits wished = footprint.front().front().stage().gpu ? kGpuDefaults : kCpuDefaults;
  DecoderLimits chosen = LimitsFor(spec, options, wished);
  if (options.max_num_batched_tokens || !footprint.back().front().stage().gpu) return chosen;
  for (; wished.rows >= kFewestDefaultRows; wished.rows /= 2) {
    const DecoderLimits limits = LimitsFor(spec, options, wished);
    const int tokens = GpuPoolTokens(spec, footprint, draft, limits, options);
    if (tokens == 0) continue;
    chosen = limits;
    // A step cannot have more tokens than the pool.
    if (options.kv_cache_tokens || tokens >= limits.rows) break;
  }
  return chosen;
}

}  // namespace sluice
