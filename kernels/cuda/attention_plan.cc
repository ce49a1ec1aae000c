#include "kernels/cuda/attention_plan.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/cuda/device/matrix.h"

namespace sluice::cuda {
namespace {

int Segments(const AttentionTile& tile) { return CeilDiv(tile.end, kSegmentPositions); }

int Length(const AttentionTile& tile) { return tile.end - tile.begin; }

bool IsThin(const AttentionTile& tile) {
  return tile.first_query == 0 && tile.queries <= kThinTileQueries;
}

// Shortens a tile of whole rows to its first segment and appends the others.
void Split(size_t index, int rows, int first_partial, AttentionPlan& plan) {
  const AttentionTile whole = plan.tiles[index];
  for (int row = 0; row < rows; ++row) {
    plan.splits.push_back({whole.first_row + row, first_partial + row, Segments(whole), rows});
  }
  for (int segment = 0; segment < Segments(whole); ++segment) {
    AttentionTile& tile = segment == 0 ? plan.tiles[index] : plan.tiles.emplace_back(whole);
    tile.begin = segment * kSegmentPositions;
    tile.end = std::min(whole.end, tile.begin + kSegmentPositions);
    tile.partial = first_partial + segment * rows;
  }
}

}  // namespace

void PlanAttention(std::span<const SequenceSlice> sequences, std::span<const int> tables,
                   const AttentionResources& resources, AttentionPlan& plan) {
  plan.tiles.clear();
  plan.splits.clear();
  int64_t segments = 0;
  for (size_t i = 0; i < sequences.size(); ++i) {
    const SequenceSlice& slice = sequences[i];
    const int queries = slice.rows * resources.group;
    for (int first = 0; first < queries; first += kTileQueries) {
      const int count = std::min(kTileQueries, queries - first);
      const int end = slice.first_position + (first + count - 1) / resources.group + 1;
      plan.tiles.push_back(
          {slice.first_row, slice.first_position, first, count, 0, end, tables[i], -1});
      segments += Segments(plan.tiles.back());
    }
  }
  std::ranges::sort(plan.tiles, std::greater{}, Length);

  // Half of an even share of the work leaves shorter tiles room to fill the gaps.
  const int64_t longest =
      std::max<int64_t>(1, segments * resources.kv_heads / resources.blocks_at_once / 2);
  int partials = 0;
  for (size_t i = 0, whole_tiles = plan.tiles.size(); i < whole_tiles; ++i) {
    const AttentionTile& tile = plan.tiles[i];
    const int count = Segments(tile);
    if (count <= longest) break;
    const int rows = tile.queries / resources.group;
    const bool whole_slice = tile.first_query == 0 && tile.queries < kTileQueries;
    if (!whole_slice || partials + count * rows > resources.partials) continue;
    Split(i, rows, partials, plan);
    partials += count * rows;
  }
  std::ranges::sort(plan.tiles, {}, [](const AttentionTile& tile) {
    return std::pair(IsThin(tile), -Length(tile));
  });
  plan.thin_tiles = static_cast<int>(std::ranges::count_if(plan.tiles, IsThin));
}

size_t MostTiles(int rows, int sequences, const AttentionResources& resources) {
  return static_cast<size_t>(rows) * resources.group / kTileQueries + sequences +
         resources.partials;
}

}  // namespace sluice::cuda
