#include "engine/model/rope.h"

#include <cmath>
#include <numbers>

namespace sluice {
namespace {

constexpr double kLargest = 1e12;

// Slows the low frequencies by `factor`, keeps the high ones and blends those between.
void ScaleAsLlama3(const ConfigReader& scaling, std::vector<float>& frequencies) {
  const double factor = scaling.Number("factor", 1, kLargest);
  const double low = scaling.Number("low_freq_factor", 1e-6, kLargest);
  const double high = scaling.Number("high_freq_factor", low, kLargest);
  const double trained_length = scaling.Number("original_max_position_embeddings", 1, kLargest);
  for (float& frequency : frequencies) {
    const double turns = trained_length * frequency / (2 * std::numbers::pi);
    if (turns >= high) continue;
    const double kept = turns <= low ? 0 : (turns - low) / (high - low);
    frequency = static_cast<float>((1 - kept) * frequency / factor + kept * frequency);
  }
}

}  // namespace

std::vector<float> ReadRopeFrequencies(const ConfigReader& config, int dims) {
  const std::optional<ConfigReader> inner =
      config.Object(config.Object("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const auto holder_of = [&](const char* key) -> const ConfigReader& {
    return inner && inner->Has(key) ? *inner : config;
  };
  if (const char* key = "partial_rotary_factor"; holder_of(key).Number(key, 0, 1, 1) != 1) {
    holder_of(key).Refuse(key, "this architecture rotates whole heads");
  }
  const auto base =
      static_cast<float>(holder_of("rope_theta").Number("rope_theta", 1, kLargest, 10'000));

  // In float32, as transformers computes them: late positions magnify the last bit.
  std::vector<float> frequencies(dims / 2);
  for (int pair = 0; pair < dims / 2; ++pair) {
    frequencies[pair] = 1 / std::pow(base, static_cast<float>(2 * pair) / static_cast<float>(dims));
  }
  if (!inner) return frequencies;

  const char* type_key = inner->Has("rope_type") ? "rope_type" : "type";
  const std::string type = inner->String(type_key, "default");
  if (type == "llama3") {
    ScaleAsLlama3(*inner, frequencies);
  } else if (type != "default") {
    inner->Refuse(type_key, R"(the supported kinds of RoPE are "default" and "llama3")");
  }
  return frequencies;
}

}  // namespace sluice
