// The generated copies of the kernels ask which mistake to make. mutate.cmake lists them.
#pragma once

namespace sluice::test {

enum class Mutation {
  kNone,
  kGemmWithoutBarrier,
  kGemmWithoutWait,
  kGemmWaitsForOneGroupTooFew,
  kGemmReadsOneRowTooMany,
  kGemmStoresInTheNextRow,
  kAttentionWithoutStageBarrier,
  kAttentionWithoutTileBarrier,
  kAttentionWithoutWait,
  kAttentionSeesOnePositionAhead,
  kAttentionCopiesOneSlotTooMany,
  kThinAttentionWithoutWarpBarrier,
  kThinAttentionWithoutStageBarrier,
  kThinAttentionWithOneExchange,
  kReductionWithoutBarrier,
};

inline Mutation mutation = Mutation::kNone;

}  // namespace sluice::test
