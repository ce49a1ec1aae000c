// A family maps its config keys and tensor names to a ModelSpec. model_config.cc lists them.
#pragma once

#include "engine/model/config_reader.h"
#include "engine/model/model_spec.h"

namespace sluice {

// Far above any published model, and low enough that products of two sizes cannot overflow.
inline constexpr int kMaxLayers = 1 << 10;
inline constexpr int kMaxHeads = 1 << 10;
inline constexpr int kMaxHeadDim = 1 << 10;
inline constexpr int kMaxWidth = 1 << 20;
inline constexpr int kMaxVocabulary = 1 << 22;
inline constexpr int kMaxPositions = 1 << 30;

ModelSpec ReadLlamaSpec(const ConfigReader& config);

}  // namespace sluice
