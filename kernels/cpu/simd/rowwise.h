// Kernels over one row of floats.
#pragma once

#include "kernels/cpu/simd/vec.h"

namespace sluice::cpu::SLUICE_ISA {

inline void AddNorm(const float* delta, float* residual, const float* gain, float epsilon,
                    int count, float* out) {
  if (delta != nullptr) {
    for (int i = 0; i < count; ++i) residual[i] += delta[i];
  }
  const float squares = Sum(count, [&](int i) {
    const Vec x = LoadFirst(residual + i, count - i);
    return x * x;
  });
  const float scale = 1 / __builtin_sqrtf(squares / static_cast<float>(count) + epsilon);
  for (int i = 0; i < count; ++i) out[i] = residual[i] * scale * gain[i];
}

inline void GatedSilu(const float* gate, const float* up, int count, float* out) {
  for (int i = 0; i < count; i += kLanes) {
    const Vec g = LoadFirst(gate + i, count - i);
    StoreFirst(g / (1.0F + Exp(-g)) * LoadFirst(up + i, count - i), out + i, count - i);
  }
}

inline void Rotate(const float* cosines, const float* sines, int pairs, float* head) {
  for (int i = 0; i < pairs; ++i) {
    const float first = head[i];
    const float second = head[i + pairs];
    head[i] = first * cosines[i] - second * sines[i];
    head[i + pairs] = second * cosines[i] + first * sines[i];
  }
}

inline float Maximum(const float* values, int count) {
  Vec lanes = Broadcast(-kInfinity);
  for (int i = 0; i < count; i += kLanes) {
    const Vec x = LoadFirst(values + i, count - i, -kInfinity);
    lanes = x > lanes ? x : lanes;
  }
  float best = lanes[0];
  for (int i = 1; i < kLanes; ++i) best = lanes[i] > best ? lanes[i] : best;
  return best;
}

inline bool AllFinite(const float* values, int count) {
  return Sum(count, [&](int i) { return LoadFirst(values + i, count - i) * 0.0F; }) == 0;
}

inline float Exponentiate(const float* values, int count, float best, float scale, float* out) {
  return Sum(count, [&](int i) {
    const Vec weights = Exp((LoadFirst(values + i, count - i, -kInfinity) - best) * scale);
    StoreFirst(weights, out + i, count - i);
    return weights;
  });
}

}  // namespace sluice::cpu::SLUICE_ISA
