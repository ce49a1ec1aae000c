#pragma once

#include <span>

#include "kernels/backend.h"

namespace sluice {

// Backend::Sample for one row, by full sorts in double precision.
SampleResult ReferenceSample(std::span<const float> logits, int usable_tokens,
                             const SampleTask& task);

}  // namespace sluice
