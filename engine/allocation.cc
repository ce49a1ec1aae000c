#include "engine/allocation.h"

#include <algorithm>

#include "engine/base/machine.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

std::vector<KvHome> KvHomes(const Ranks& ranks, const DraftRank* draft,
                            const EngineOptions& options) {
  std::vector<KvHome> homes;
  const auto add = [&](const LayerRange& range, bool on_first_gpu) {
    const KvHome home = {range.backend().Memory(), AvailableMemory() / options.replicas_on_device,
                         range.KvBlockBytes(DTypeNamed(options.kv_cache_dtype))};
    const auto same = std::ranges::find_if(homes, [&](const KvHome& other) {
      return home.gpu ? other.gpu && on_first_gpu : !other.gpu;
    });
    if (same == homes.end()) {
      homes.push_back(home);
      return;
    }
    same->block_bytes += home.block_bytes;
    if (same->gpu && home.gpu) same->gpu->held += home.gpu->held;
  };
  for (int rank = 0; rank < ranks.size(); ++rank) {
    for (const auto& range : ranks[rank].ranges()) add(*range, options.ranks_share_gpu);
  }
  if (draft != nullptr) add(*(*draft->ranks)[0].ranges().front(), /*on_first_gpu=*/true);
  return homes;
}

// A GPU had some of its workspace before the weights. The host's is what was mapped after them.
uint64_t WorkspaceBytes(const std::vector<KvHome>& homes, const ReplicaFootprint& footprint,
                        const DraftRank* draft, uint64_t mapped_before) {
  uint64_t held = 0;
  uint64_t other = homes.front().gpu ? 0 : mapped_before;
  for (const KvHome& home : homes) held += home.gpu ? home.gpu->held : MappedMemory();
  const auto leave_out = [&](const PartFootprint& part) {
    if (part.stage().gpu) other += part.weight_bytes() + part.overhead_bytes();
  };
  std::ranges::for_each(footprint.back(), leave_out);
  if (draft != nullptr) leave_out(draft->footprint);
  return held - std::min(held, other);
}

absl::Status AllocateWorkspace(const DecoderLimits& limits, Ranks& ranks) {
  const auto allocate = [&](Decoder& decoder, int) { return decoder.AllocateWorkspace(limits); };
  RETURN_IF_ERROR(ranks.Run(allocate));
  return ranks.Run([](Decoder& decoder, int) { return decoder.Connect(); });
}

absl::Status RecordDecode(int sequences, StallTimeout timeout, Ranks& ranks) {
  const Watchdog watchdog(
      timeout, [&] { return ranks.Pulse(); }, [&] { ranks.DeclareStalled(timeout).IgnoreError(); });
  return ranks.Run([&](Decoder& decoder, int) { return decoder.RecordDecode(sequences); });
}

}  // namespace

absl::StatusOr<Allocation> Allocate(const ModelSpec& spec, const EngineOptions& options,
                                    const ReplicaFootprint& footprint, Ranks& ranks,
                                    const DraftRank* draft) {
  const auto for_each_model = [&](absl::FunctionRef<absl::Status(Ranks&)> prepare) {
    RETURN_IF_ERROR(prepare(ranks));
    return draft != nullptr ? prepare(*draft->ranks) : absl::OkStatus();
  };
  const uint64_t mapped_before = MappedMemory();
  Allocation room = {.limits = ChooseLimits(
                         spec, footprint, draft != nullptr ? &draft->footprint : nullptr, options)};
  const DecoderLimits& limits = room.limits;
  RETURN_IF_ERROR(
      WithMemoryRemedy(for_each_model([&](Ranks& each) { return AllocateWorkspace(limits, each); }),
                       Message("the workspace for steps of ", limits.rows, " tokens and ",
                               limits.sequences, " sequences"),
                       "Lower --max-num-batched-tokens, --max-num-seqs or --max-model-len."));
  const std::vector<KvHome> homes = KvHomes(ranks, draft, options);
  room.workspace_bytes = WorkspaceBytes(homes, footprint, draft, mapped_before);

  const std::optional<DType> dtype = DTypeNamed(options.kv_cache_dtype);
  room.kv_dtype = dtype.value_or(ranks[0].ranges().back()->backend().Traits().activations);
  ASSIGN_OR_RETURN(room.kv, PlanPool(spec, options, homes));
  for (const KvHome& home : homes) room.kv_block_bytes += home.block_bytes;
  const int blocks = room.kv.blocks;
  const std::string pool_flag = homes.front().gpu && !options.kv_cache_tokens
                                    ? "--gpu-memory-utilization"
                                    : "--kv-cache-tokens";
  const auto allocate_kv = [&](Ranks& each) {
    return each.Run([&](Decoder& decoder, int) { return decoder.AllocateKv(blocks, dtype); });
  };
  RETURN_IF_ERROR(WithMemoryRemedy(for_each_model(allocate_kv),
                                   Message("a KV cache of ", blocks * kBlockTokens, " tokens"),
                                   "Lower " + pool_flag + "."));
  const auto record = [&](Ranks& each) {
    return RecordDecode(limits.sequences, StallTimeout(options.stall_timeout), each);
  };
  RETURN_IF_ERROR(WithMemoryRemedy(for_each_model(record), "decode graphs",
                                   "Lower " + pool_flag + ", or set --enforce-eager."));
  return room;
}

absl::Status WithMemoryRemedy(const absl::Status& status, const std::string& purpose,
                              const std::string& remedy) {
  if (!absl::IsResourceExhausted(status)) return status;
  return absl::ResourceExhaustedError(Message("no room for ", purpose, ": ", status.message(),
                                              status.message().back() == '.' ? " " : ". ", remedy));
}

}  // namespace sluice
