// A batch as kernels read it. Whatever changes from step to step is in device memory and not in
// arguments, so that a graph can be replayed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/base/kv_blocks.h"
#include "kernels/dtype.h"

namespace sluice::cuda {

// Attention folds segments of this many positions, counted from position 0.
inline constexpr int kSegmentPositions = 256;
// The most queries that one block attends with.
inline constexpr int kTileQueries = 64;
// The most of a thin tile, which is a whole slice.
inline constexpr int kThinTileQueries = 16;

struct alignas(16) BatchRow {
  int32_t token;     // Or -1 - slot, for that slot's pending token.
  int32_t position;  // -1 in a row that pads the batch to a graph's size.
  BlockId block;     // Holds that position.
  int32_t table;     // Where the sequence's blocks start in BatchView::tables.
};

// The batch's tokens, as rows of a table that holds a slice of the vocabulary.
struct TokenLookup {
  const BatchRow* rows = nullptr;
  const int32_t* pending_tokens = nullptr;  // By slot.
  int32_t first_token = 0;
  int32_t table_rows = 0;

  // Negative if the table does not hold that row's token.
  constexpr int32_t TableRow(int row) const {
    const int32_t token = rows[row].token;
    const int32_t index = (token >= 0 ? token : pending_tokens[-1 - token]) - first_token;
    return index < table_rows ? index : -1;
  }
};

// Some queries of one sequence over some of its positions, for each KV head. Query q is head
// q % group of the KV head's group, in row first_row + q / group.
struct alignas(16) AttentionTile {
  int32_t first_row;
  int32_t first_position;  // Of first_row.
  int32_t first_query;
  int32_t queries;
  int32_t begin;  // A multiple of kSegmentPositions.
  int32_t end;
  int32_t table;
  int32_t partial;  // Where the first row's result waits to be folded, or -1 if it is final.
};

// A row whose segments are attended to by separate blocks.
struct alignas(16) SplitRow {
  int32_t row;
  int32_t first_partial;
  int32_t partials;
  int32_t stride;  // From one of them to the next.
};

struct alignas(16) BatchCounts {
  int32_t tiles;
  int32_t thin_tiles;
  int32_t splits;
};

struct BatchView {
  const BatchCounts* counts = nullptr;
  const BatchRow* rows = nullptr;
  const SplitRow* splits = nullptr;
  const AttentionTile* tiles =
      nullptr;  // The thin ones follow the others. Each kind is longest first.
  const BlockId* tables = nullptr;

  // For sizing grids. Kernels loop until `counts` is reached, so the last three may be guesses.
  int row_count = 0;
  int expected_tiles = 0;
  int expected_thin_tiles = 0;
  int expected_splits = 0;
};

// One layer of the cache: [block][KV head][key, value][kBlockTokens][head_dim].
struct KvLayer {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;

  constexpr int group() const { return query_heads / kv_heads; }
  // In values. A position's value is value_distance() after its key.
  constexpr size_t KeyOffset(BlockId block, int kv_head, int position) const {
    const size_t page = static_cast<size_t>(block) * kv_heads + kv_head;
    return (page * 2 * kBlockTokens + position % kBlockTokens) * head_dim;
  }
  constexpr int value_distance() const { return kBlockTokens * head_dim; }
};

}  // namespace sluice::cuda
