#include "engine/model/shard_plan.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/base/rounding.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

// Extents of whole units, but for the end of the last. Empty if there are too few units.
std::vector<Extent> Divide(int length, int unit, int ranks) {
  const int64_t units = DivideUp(length, unit);
  if (units < ranks) return {};
  const auto start = [&](int rank) {
    return std::min<int>(DivideUp(units * rank, ranks) * unit, length);
  };
  std::vector<Extent> extents(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    extents[rank] = {start(rank), start(rank + 1) - start(rank)};
  }
  return extents;
}

int Widest(const std::vector<Extent>& extents) {
  return std::ranges::max(extents, {}, &Extent::count).count;
}

// Products run faster on round widths, which is worth a little unevenness.
std::vector<Extent> DivideRoundly(int length, int unit, int ranks) {
  constexpr int kRoundest = 128;
  constexpr double kWorthwhileExcess = 1.02;
  std::vector<Extent> evenest = Divide(length, unit, ranks);
  for (int round = kRoundest; round > unit; round /= 2) {
    std::vector<Extent> extents = Divide(length, round, ranks);
    if (!extents.empty() && Widest(extents) <= kWorthwhileExcess * Widest(evenest)) return extents;
  }
  return evenest;
}

// A rank takes whole groups of the queries that share a KV head, or a part of one group. Of such
// divisions this finds one whose largest share is smallest. Empty if there is none.
std::vector<Extent> DivideQueryHeads(const ModelSpec& spec, int unit, int ranks) {
  const int heads = spec.query_heads;
  const int group = heads / spec.kv_heads;
  const auto allowed = [&](int first, int end) {
    const bool on_groups = first % group == 0 && end % group == 0;
    return first * spec.head_dim % unit == 0 && (on_groups || first / group == (end - 1) / group);
  };
  // best[end] divides the heads before `end` among the ranks so far.
  std::vector<std::vector<Extent>> best(heads + 1);
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<std::vector<Extent>> next(heads + 1);
    for (int first = 0; first < heads; ++first) {
      if (rank == 0 ? first > 0 : best[first].empty()) continue;
      const int widest = rank == 0 ? 0 : Widest(best[first]);
      for (int end = first + 1; end <= heads; ++end) {
        if (!allowed(first, end)) continue;
        if (!next[end].empty() && Widest(next[end]) <= std::max(widest, end - first)) continue;
        next[end] = best[first];
        next[end].push_back({first, end - first});
      }
    }
    best = std::move(next);
  }
  return best[heads];
}

std::string InBlocks(int unit) {
  return unit == 1 ? "" : Message(" without cutting a block of ", unit, " quantized weights");
}

// An error says what cannot be divided.
absl::StatusOr<std::vector<Shard>> DivideModel(const ModelSpec& spec, const CutUnits& units,
                                               int ranks) {
  const std::vector<Extent> heads = DivideQueryHeads(spec, units.attention_output, ranks);
  const std::vector<Extent> intermediate = DivideRoundly(spec.intermediate, units.down, ranks);
  const std::vector<Extent> vocabulary = DivideRoundly(spec.vocab_size, 1, ranks);
  if (heads.empty()) {
    return InvalidArgument(spec.query_heads, " attention heads",
                           InBlocks(ranks > spec.query_heads ? 1 : units.attention_output));
  }
  if (intermediate.empty()) {
    return InvalidArgument("MLP of width ", spec.intermediate, InBlocks(units.down));
  }
  if (vocabulary.empty()) return InvalidArgument("vocabulary of ", spec.vocab_size);
  const int group = spec.query_heads / spec.kv_heads;
  std::vector<Shard> shards(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const Extent kv_heads = {heads[rank].first / group, std::max(heads[rank].count / group, 1)};
    shards[rank] = {heads[rank], kv_heads, intermediate[rank], vocabulary[rank]};
  }
  return shards;
}

}  // namespace

absl::StatusOr<std::vector<Shard>> PlanShards(const ModelSpec& spec, const CutUnits& units,
                                              int ranks) {
  std::string cause = Message("a replica has from 1 to ", kMostRanks, " ranks");
  if (ranks >= 1 && ranks <= kMostRanks) {
    absl::StatusOr<std::vector<Shard>> shards = DivideModel(spec, units, ranks);
    if (shards.ok()) return shards;
    cause = Message("that many ranks cannot share the model's ", shards.status().message());
  }
  return InvalidArgument("--tensor-parallel-size is ", ranks, ", but ", cause,
                         ". This model takes ", ListRankCounts(WorkableRankCounts(spec, units)),
                         ".");
}

std::vector<int> WorkableRankCounts(const ModelSpec& spec, const CutUnits& units, int most) {
  std::vector<int> counts;
  for (int ranks = 1; ranks <= std::min(most, kMostRanks); ++ranks) {
    if (DivideModel(spec, units, ranks).ok()) counts.push_back(ranks);
  }
  return counts;
}

std::string ListRankCounts(const std::vector<int>& counts) {
  if (counts.size() < 2) return absl::StrJoin(counts, "");
  return Message(absl::StrJoin(counts.begin(), counts.end() - 1, ", "), " or ", counts.back());
}

ModelPart WholeModel(const ModelSpec& spec) {
  return {{{0, spec.query_heads}, {0, spec.kv_heads}, {0, spec.intermediate}, {0, spec.vocab_size}},
          {0, spec.layers}};
}

ModelSpec Narrowed(ModelSpec spec, const Shard& shard) {
  spec.query_heads = shard.query_heads.count;
  spec.kv_heads = shard.kv_heads.count;
  spec.intermediate = shard.intermediate.count;
  return spec;
}

MatrixShape HeldOf(const ModelSpec& spec, const ModelPart& part, MatrixShape matrix) {
  const auto& [shard, layers] = part;
  const int queries = shard.query_heads.count * spec.head_dim;
  const int keys = shard.kv_heads.count * spec.head_dim;
  const bool has_head = layers.end() == spec.layers;
  bool held = matrix.layer >= layers.first && matrix.layer < layers.end();
  switch (matrix.role) {
    case MatrixRole::kEmbedding:
      held = layers.first == 0 || (spec.tied_embeddings && has_head);
      matrix.rows = shard.vocabulary.count;
      break;
    case MatrixRole::kHead:
      held = has_head;
      matrix.rows = shard.vocabulary.count;
      break;
    case MatrixRole::kQuery:
      matrix.rows = spec.names.fused_query_key_value() ? queries + 2 * keys : queries;
      break;
    case MatrixRole::kKeyOrValue:
      matrix.rows = keys;
      break;
    case MatrixRole::kAttentionOutput:
      matrix.cols = queries;
      break;
    case MatrixRole::kGateOrUp:
      matrix.rows = shard.intermediate.count;
      break;
    case MatrixRole::kDown:
      matrix.cols = shard.intermediate.count;
      break;
  }
  if (!held) matrix.rows = 0;
  return matrix;
}

}  // namespace sluice
