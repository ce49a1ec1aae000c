#include "engine/exec/memory_plan.h"

#include <algorithm>

#include "engine/base/files.h"
#include "engine/base/kv_blocks.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

constexpr uint64_t kLargestDefaultBytes = uint64_t{4} << 30;
constexpr uint64_t kLargestDefaultBlocks = 1 << 16;

int DefaultBlocks(const KvWishes& wishes, int context) {
  const uint64_t bytes = std::min(kLargestDefaultBytes, wishes.available_bytes / 2);
  const uint64_t fillable = static_cast<uint64_t>(BlocksFor(context)) * wishes.max_sequences;
  const uint64_t blocks = std::min({bytes / wishes.block_bytes, fillable, kLargestDefaultBlocks});
  return std::max(static_cast<int>(blocks), BlocksFor(wishes.max_model_len.value_or(1)));
}

}  // namespace

absl::StatusOr<KvPlan> PlanKvCache(const KvWishes& wishes) {
  const int context = wishes.max_model_len.value_or(wishes.model_positions);
  if (context > wishes.model_positions) {
    return InvalidArgument("--max-model-len is ", context, ", but the model's config.json allows ",
                           wishes.model_positions, " positions.");
  }
  KvPlan plan;
  plan.blocks =
      wishes.kv_cache_tokens ? BlocksFor(*wishes.kv_cache_tokens) : DefaultBlocks(wishes, context);
  const int tokens = plan.blocks * kBlockTokens;
  if (const uint64_t affordable = wishes.available_bytes / wishes.block_bytes;
      static_cast<uint64_t>(plan.blocks) > affordable) {
    return absl::ResourceExhaustedError(Message(
        "a KV cache of ", tokens, " tokens needs ", FormatBytes(plan.blocks * wishes.block_bytes),
        ", but ", FormatBytes(wishes.available_bytes), " of memory is available. Set ",
        wishes.kv_cache_tokens ? "--kv-cache-tokens" : "--max-model-len", " below ",
        affordable * kBlockTokens, "."));
  }
  plan.max_model_len = std::min(context, tokens);
  if (tokens >= context) return plan;
  if (wishes.max_model_len) {
    return InvalidArgument("--max-model-len is ", context, ", but the KV cache holds only ", tokens,
                           " tokens. Lower it or raise --kv-cache-tokens.");
  }
  plan.notice = Message("The context is ", tokens, " tokens, which the KV cache holds, and not the",
                        " model's ", context, ". --max-model-len or --kv-cache-tokens raises it.");
  return plan;
}

}  // namespace sluice
