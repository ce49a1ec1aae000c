#include "kernels/cuda/device_batch.h"

#include <algorithm>
#include <cstring>

#include "engine/base/check.h"
#include "engine/base/status.h"
#include "kernels/cuda/device/attention.h"

namespace sluice::cuda {
namespace {

// Several times what any GPU runs at once. Beyond that, splitting gains nothing.
constexpr int kEnoughPartials = 2048;

int BlocksOf(const SequenceSlice& slice) { return BlocksFor(slice.first_position + slice.rows); }

}  // namespace

absl::Status DeviceBatch::Reserve(const WorkLimits& limits) {
  limits_ = limits;
  const int segments = CeilDiv(limits.positions, kSegmentPositions);
  const int64_t all_segments = int64_t{segments} * limits.sequences;
  resources_ = {
      .group = limits.query_heads / limits.kv_heads,
      .kv_heads = limits.kv_heads,
      .blocks_at_once = allocator_.stream().multiprocessors() * kThinBlocksPerMultiprocessor,
      .partials = std::max<int>(segments, std::min<int64_t>(all_segments, kEnoughPartials))};
  const int sequences = std::min(limits.sequences, limits.rows);
  capacity_ = LayoutFor(limits.rows).tiles +
              MostTiles(limits.rows, sequences, resources_) * sizeof(AttentionTile) +
              sizeof(BlockId) * sequences * BlocksFor(limits.positions);
  buffer_.reset();
  partials_.reset();
  ASSIGN_OR_RETURN(buffer_, allocator_.Device(capacity_, "block tables"));
  ASSIGN_OR_RETURN(partials_,
                   allocator_.Device(sizeof(float) * resources_.partials * limits.query_heads *
                                         PartialFloats(limits.head_dim),
                                     "attention's workspace"));
  // Twice, so that the rest of a step fits in the same half.
  return staging_.Reserve(2 * capacity_);
}

DeviceBatch::Layout DeviceBatch::LayoutFor(int padded_rows) {
  Layout layout = {.rows = sizeof(BatchCounts)};
  layout.splits = layout.rows + padded_rows * sizeof(BatchRow);
  layout.tiles = layout.splits + padded_rows * sizeof(SplitRow);
  return layout;
}

BatchView DeviceBatch::ViewAt(const Layout& layout) const {
  return {.counts = As<BatchCounts>(buffer_),
          .rows = reinterpret_cast<const BatchRow*>(buffer_.get() + layout.rows),
          .splits = reinterpret_cast<const SplitRow*>(buffer_.get() + layout.splits),
          .tiles = reinterpret_cast<const AttentionTile*>(buffer_.get() + layout.tiles),
          .tables = As<BlockId>(buffer_)};
}

BatchView DeviceBatch::ViewForRecording(int padded_rows) const {
  BatchView view = ViewAt(LayoutFor(padded_rows));
  view.row_count = padded_rows;
  // Enough blocks to fill the GPU with one split row, and few that find nothing to do.
  const int at_once = std::max(1, resources_.blocks_at_once / resources_.kv_heads);
  const int tiles = std::max(padded_rows, at_once);
  (resources_.group <= kThinTileQueries ? view.expected_thin_tiles : view.expected_tiles) = tiles;
  view.expected_splits = std::min(padded_rows, at_once);
  return view;
}

BatchView DeviceBatch::Upload(const Batch& batch, int padded_rows) {
  SLUICE_CHECK(padded_rows <= limits_.rows && std::ssize(batch.sequences) <= limits_.sequences);
  // Tables count from the first until the plan's size says where they start.
  tables_.clear();
  int table_words = 0;
  for (const SequenceSlice& slice : batch.sequences) {
    tables_.push_back(table_words);
    table_words += BlocksOf(slice);
  }
  PlanAttention(batch.sequences, tables_, resources_, plan_);
  const Layout layout = LayoutFor(padded_rows);
  const int first_word =
      (layout.tiles + plan_.tiles.size() * sizeof(AttentionTile)) / sizeof(BlockId);
  for (AttentionTile& tile : plan_.tiles) tile.table += first_word;

  const size_t bytes = (first_word + table_words) * sizeof(BlockId);
  SLUICE_CHECK(bytes <= capacity_);
  std::byte* staged = staging_.Take(bytes);
  const BatchCounts counts = {static_cast<int>(plan_.tiles.size()) - plan_.thin_tiles,
                              plan_.thin_tiles, static_cast<int>(plan_.splits.size())};
  std::memcpy(staged, &counts, sizeof(counts));
  std::ranges::copy(plan_.splits, reinterpret_cast<SplitRow*>(staged + layout.splits));
  std::ranges::copy(plan_.tiles, reinterpret_cast<AttentionTile*>(staged + layout.tiles));
  auto* rows = reinterpret_cast<BatchRow*>(staged + layout.rows);
  std::fill_n(rows, padded_rows, BatchRow{.position = -1});
  for (size_t i = 0; i < batch.tokens.size(); ++i) rows[i].token = batch.tokens[i];
  for (size_t s = 0; s < batch.sequences.size(); ++s) {
    const SequenceSlice& slice = batch.sequences[s];
    const int table = first_word + tables_[s];
    std::copy_n(slice.blocks.begin(), BlocksOf(slice), reinterpret_cast<BlockId*>(staged) + table);
    for (int i = 0; i < slice.rows; ++i) {
      BatchRow& row = rows[slice.first_row + i];
      const int position = slice.first_position + i;
      row = {row.token == kPendingToken ? -1 - slice.slot : row.token, position,
             slice.blocks[position / kBlockTokens], table};
    }
  }
  allocator_.stream().Copy(buffer_.get(), staged, bytes, cudaMemcpyHostToDevice);

  BatchView view = ViewAt(layout);
  view.row_count = static_cast<int>(batch.tokens.size());
  view.expected_tiles = counts.tiles;
  view.expected_thin_tiles = counts.thin_tiles;
  view.expected_splits = counts.splits;
  return view;
}

}  // namespace sluice::cuda
