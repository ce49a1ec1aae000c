// Bounds on EngineOptions, for flags and the SDK alike. No count of tokens passes kMaxPositions.
#pragma once

#include "engine/base/limits.h"

namespace sluice {

inline constexpr int kMaxThreads = 1024;
inline constexpr int kShortestContext = 2;

}  // namespace sluice
