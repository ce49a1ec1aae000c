// The unit of KV storage, on which the scheduler and the kernels agree.
#pragma once

#include <cstdint>

namespace sluice {

using BlockId = int32_t;

inline constexpr int kBlockTokens = 16;

constexpr int BlocksFor(int tokens) { return (tokens + kBlockTokens - 1) / kBlockTokens; }

}  // namespace sluice
