#include "engine/exec/price_guess.h"

#include <algorithm>

namespace sluice {
namespace {

struct Rates {
  double bytes_per_second = 0;
  // Operations in the time of one byte.
  double products = 0;
  double attention = 0;
};

constexpr Rates kCpu = {30e9, 6, 4};
constexpr Rates kGpu = {2e12, 120, 60};

}  // namespace

ModelPrices GuessPrices(std::span<const MeteredDevice> devices) {
  ModelPrices prices = {.window = 1};
  for (const MeteredDevice& device : devices) {
    const Rates& rates = device.on_gpu ? kGpu : kCpu;
    const double stated = device.bytes_per_second.value_or(0);
    const double byte = 1 / (stated > 0 ? stated : rates.bytes_per_second);
    const auto products = [&](const Work& work) {
      return (work.flops - work.narrow_flops / 2) * byte / rates.products;
    };
    const CostModel& cost = device.cost;
    prices.weights += (cost.every_row.bytes + cost.each_output.bytes) * byte;
    prices.row += products(cost.every_row);
    prices.output += products(cost.each_output);
    for (const auto& [window, each] : cost.attention) {
      prices.position += each.bytes * byte;
      prices.query += each.flops * byte / rates.attention;
      prices.window = std::max(prices.window, window);
    }
  }
  return prices;
}

}  // namespace sluice
