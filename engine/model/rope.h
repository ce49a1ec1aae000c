#pragma once

#include <vector>

#include "engine/model/config_reader.h"

namespace sluice {

// ModelSpec::rope_frequencies for `dims` rotated dimensions, from either spelling: rope_theta with
// rope_scaling, or rope_parameters.
std::vector<float> ReadRopeFrequencies(const ConfigReader& config, int dims);

}  // namespace sluice
