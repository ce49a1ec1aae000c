// What steps cost, so that the scheduler can weigh a draft or a prompt's share against them.
#pragma once

#include <algorithm>
#include <array>

#include "engine/schedule/step.h"

namespace sluice {

// In seconds. A step costs the sum of its parts.
struct ModelPrices {
  double weights = 0;    // Reading them, once in a step.
  double position = 0;   // Reading a cached position, once for each sequence.
  double row = 0;        // The products for a token.
  double output = 0;     // Those for its logits.
  double query = 0;      // A token's attention to one position.
  int window = 1 << 30;  // The most positions that a token sees.

  double Seen(int at) const { return std::min(at + 1, window); }
  double OfRow(int at) const { return row + query * Seen(at); }
  double OfSampledRow(int at) const { return OfRow(at) + output; }
  double OfDecode(int at) const { return OfSampledRow(at) + position * Seen(at); }
};

// All 0 where nothing is known.
struct Prices {
  ModelPrices model;
  ModelPrices draft;
  double interruption = 0;  // The device's wait for the host, where no step was queued ahead.
};

// Corrects a guess at the prices by the times that steps take.
//
// It is a Kalman filter over the logarithms of five factors. One is on everything and moves fast,
// as with a busy machine. Those on reading, products, attention and the draft model move slowly,
// and drift back to the guess while no step tells them apart.
class PriceTracker {
 public:
  explicit PriceTracker(const Prices& guess);

  const Prices& prices() const { return prices_; }

  // `seconds` is the model's time for the plan. The draft model's is in the plan.
  void Observe(const StepPlan& plan, double seconds);

 private:
  enum Factor { kAll, kReading, kProducts, kAttention, kDraft, kFactors };
  using Vector = std::array<double, kFactors>;

  static void AddSlice(const ModelPrices& prices, int begin, int end, int outputs, Vector& parts);
  void Drift();
  // `parts` are the predicted seconds under each factor.
  void Correct(const Vector& parts, double seconds);
  void Reprice();

  const Prices guess_;
  Prices prices_;
  int observed_ = 0;
  Vector logs_ = {};
  std::array<Vector, kFactors> covariance_ = {};
};

}  // namespace sluice
