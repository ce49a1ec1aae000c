// Frequencies are computed in float32 and in transformers' order of operations wherever it is
// practical, since late positions magnify the last bit.

#include "engine/model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "engine/base/limits.h"
#include "engine/base/status.h"
#include "engine/model/families.h"

namespace sluice {
namespace {

constexpr double kSmallest = 1e-6;
constexpr double kLargest = 1e12;
constexpr double kFullTurn = 2 * std::numbers::pi;
constexpr const char* kTrainedLength = "original_max_position_embeddings";

struct Rope {
  float base = 0;
  int dims = 0;  // That turn. An odd last one turns too, with the one after it.
  std::vector<float> frequencies;
  float scale = 1;
  int max_positions = 0;

  float PositionsPerRadian(size_t pair) const {
    return std::pow(base, static_cast<float>(2 * pair) / static_cast<float>(dims));
  }
  void AllowPositions(double count) {
    max_positions = static_cast<int>(std::clamp<double>(count, max_positions, kMaxPositions));
  }
  bool operator==(const Rope&) const = default;
};

// Slows every frequency alike.
void ScaleLinearly(const ConfigReader& scaling, double trained_length, Rope& rope) {
  const double factor = scaling.Number("factor", 1, kLargest);
  for (float& frequency : rope.frequencies) frequency /= static_cast<float>(factor);
  rope.AllowPositions(trained_length * factor);
}

// Slows the low frequencies by `factor`, keeps the high ones and blends those between.
void ScaleAsLlama3(const ConfigReader& scaling, double trained_length, Rope& rope) {
  const double factor = scaling.Number("factor", 1, kLargest);
  const double low = scaling.Number("low_freq_factor", kSmallest, kLargest);
  const double high = scaling.Number("high_freq_factor", low, kLargest);
  for (float& frequency : rope.frequencies) {
    const double turns = trained_length * frequency / kFullTurn;
    if (turns >= high) continue;
    const double kept = turns <= low ? 0 : (turns - low) / (high - low);
    frequency = static_cast<float>((1 - kept) * frequency / factor + kept * frequency);
  }
}

// Sharpens attention, which a longer context flattens.
double ReadYarnScale(const ConfigReader& scaling, double factor) {
  const auto sharpening = [&](double weight) { return 0.1 * weight * std::log(factor) + 1; };
  const double weight = scaling.Number("mscale", 0, 100, 0);
  const double divisor_weight = scaling.Number("mscale_all_dim", 0, 100, 0);
  return scaling.Number("attention_factor", kSmallest, 100,
                        weight != 0 && divisor_weight != 0
                            ? sharpening(weight) / sharpening(divisor_weight)
                            : sharpening(1));
}

// The first and the last pair of YaRN's blend.
std::pair<double, double> ReadYarnRamp(const ConfigReader& scaling, double trained_length,
                                       const Rope& rope) {
  // The pair that turns so many times in the trained length. Zero stands for the usual number.
  const auto pair_turning = [&](const char* key, double usual) {
    const double turns = scaling.Number(key, 0, kLargest, 0);
    const double positions = trained_length / ((turns == 0 ? usual : turns) * kFullTurn);
    return rope.dims * std::log(positions) / (2 * std::log(double{rope.base}));
  };
  double first = pair_turning("beta_fast", 32);
  double last = pair_turning("beta_slow", 1);
  if (!std::isfinite(first) || !std::isfinite(last)) {
    scaling.Refuse("rope_theta", "YaRN needs a base above 1, and betas that are not tiny");
    return {0, 1};
  }
  if (scaling.Bool("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, rope.dims - 1.0);
  return {first, first == last ? last + 0.001 : last};
}

// As Llama 3's, but the blend is linear in the pair's number, and attention is scaled.
void ScaleAsYarn(const ConfigReader& scaling, double trained_length, Rope& rope) {
  const double factor = scaling.IsNull("factor")
                            ? std::max(rope.max_positions / trained_length, 1.0)
                            : scaling.Number("factor", 1, kLargest);
  const auto [first, last] = ReadYarnRamp(scaling, trained_length, rope);
  for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    const float along =
        (static_cast<float>(pair) - static_cast<float>(first)) / static_cast<float>(last - first);
    const float kept = 1 - std::clamp(along, 0.0F, 1.0F);
    const float slowed = 1 / (static_cast<float>(factor) * rope.PositionsPerRadian(pair));
    rope.frequencies[pair] = slowed * (1 - kept) + rope.frequencies[pair] * kept;
  }
  rope.scale = static_cast<float>(ReadYarnScale(scaling, factor));
  rope.AllowPositions(trained_length * factor);
}

void Scale(const ConfigReader& config, const ConfigReader& scaling, Rope& rope) {
  const char* type_key = scaling.Has("rope_type") ? "rope_type" : "type";
  const std::string type = scaling.String(type_key, "default");
  if (type == "default") return;
  // Of this one key, transformers prefers the outer value.
  const double trained_length = (config.Has(kTrainedLength) ? config : scaling)
                                    .Number(kTrainedLength, 1, kLargest, rope.max_positions);
  if (type == "linear") {
    ScaleLinearly(scaling, trained_length, rope);
  } else if (type == "llama3") {
    ScaleAsLlama3(scaling, trained_length, rope);
  } else if (type == "yarn") {
    ScaleAsYarn(scaling, trained_length, rope);
  } else {
    scaling.Refuse(type_key,
                   R"(the supported kinds of RoPE are "default", "linear", "llama3" and "yarn")");
  }
}

// GGUF files state the result of Llama 3's scaling, and not its settings.
void Divide(const ConfigReader& scaling, Rope& rope) {
  const char* key = "frequency_divisors";
  if (!scaling.Has(key)) return;
  const std::vector<double> divisors = scaling.Numbers(key, kSmallest, kLargest);
  if (divisors.size() != rope.frequencies.size()) {
    scaling.Refuse(key, Message("must hold ", rope.frequencies.size(), " numbers"));
    return;
  }
  for (size_t pair = 0; pair < divisors.size(); ++pair) {
    rope.frequencies[pair] /= static_cast<float>(divisors[pair]);
  }
}

// A key, and the object that holds it.
struct Setting {
  const ConfigReader& holder;
  const char* key;
};

Rope ReadOneRope(const ConfigReader& config, const std::optional<ConfigReader>& inner,
                 const RopeDialect& dialect, const ModelSpec& spec) {
  const auto find = [&](const char* key, const char* family_key) {
    if (inner && inner->Has(key)) return Setting{*inner, key};
    return Setting{config, config.Has(family_key) ? family_key : key};
  };
  const Setting base = find("rope_theta", dialect.base_key);
  const Setting share = find("partial_rotary_factor", dialect.share_key);
  Rope rope = {.base = static_cast<float>(base.holder.Number(base.key, 1, kLargest, 10'000)),
               .dims = static_cast<int>(
                   spec.head_dim * share.holder.Number(share.key, 0, 1, dialect.share.value_or(1))),
               .max_positions = spec.max_positions};
  if (!dialect.share && rope.dims != spec.head_dim) {
    share.holder.Refuse(share.key, "this architecture rotates whole heads");
  } else if (rope.dims == 0) {
    share.holder.Refuse(share.key, "must leave a part of each head to rotate");
  }
  for (int pair = 0; 2 * pair < rope.dims; ++pair) {
    rope.frequencies.push_back(1 / rope.PositionsPerRadian(pair));
  }
  if (inner) {
    Scale(config, *inner, rope);
    Divide(*inner, rope);
  }
  return rope;
}

// The parameters may be nested by type of layer, and must then agree.
Rope ReadSharedRope(const ConfigReader& config, const RopeDialect& dialect, const ModelSpec& spec) {
  const char* key = config.Object("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const std::optional<ConfigReader> inner = config.Object(key);
  std::vector<Rope> ropes;
  for (const char* layer_type : {kFullAttention, kSlidingAttention}) {
    if (!inner || !inner->Has(layer_type)) continue;
    ropes.push_back(ReadOneRope(config, inner->Object(layer_type), dialect, spec));
  }
  if (ropes.empty()) return ReadOneRope(config, inner, dialect, spec);
  if (ropes.front() != ropes.back()) config.Refuse(key, "all layers must share one RoPE");
  return ropes.front();
}

}  // namespace

void ReadRope(const ConfigReader& config, const RopeDialect& dialect, ModelSpec& spec) {
  Rope rope = ReadSharedRope(config, dialect, spec);
  spec.rope_frequencies = std::move(rope.frequencies);
  spec.rope_scale = rope.scale;
  spec.max_positions = rope.max_positions;
}

}  // namespace sluice
