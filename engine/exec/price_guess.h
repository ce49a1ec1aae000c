#pragma once

#include <span>

#include "engine/exec/step_meter.h"
#include "engine/schedule/prices.h"

namespace sluice {

// From the work of a step and the rates of a typical device, for a PriceTracker to correct.
ModelPrices GuessPrices(std::span<const MeteredDevice> devices);

}  // namespace sluice
