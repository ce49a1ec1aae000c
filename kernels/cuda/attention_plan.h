// Divides a batch's attention among blocks. No division changes a result's bits.
#pragma once

#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/device/batch_view.h"

namespace sluice::cuda {

struct AttentionResources {
  int group = 0;  // Query heads for each KV head.
  int kv_heads = 0;
  int blocks_at_once = 0;  // What the GPU runs side by side.
  int partials = 0;        // Segments whose results can wait to be folded.
};

struct AttentionPlan {
  std::vector<AttentionTile> tiles;  // In the order of BatchView::tiles.
  int thin_tiles = 0;
  std::vector<SplitRow> splits;
};

// `tables` says where each sequence's blocks are. A slice of one tile that would keep a block
// busy long after the others are done is split into its segments. Reuses the plan's memory.
void PlanAttention(std::span<const SequenceSlice> sequences, std::span<const int> tables,
                   const AttentionResources& resources, AttentionPlan& plan);

// The most tiles that a plan can have.
size_t MostTiles(int rows, int sequences, const AttentionResources& resources);

}  // namespace sluice::cuda
