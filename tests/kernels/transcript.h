#pragma once

#include <map>
#include <string>

#include "tests/kernels/device.h"

namespace sluice::test {

// The results of a fixed piece of work, by name. It takes every kernel of the CPU back end through
// each encoding and each size of tile.
std::map<std::string, Floats> Transcript(const Device& device);

}  // namespace sluice::test
