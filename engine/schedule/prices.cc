#include "engine/schedule/prices.h"

#include <cmath>
#include <numeric>

namespace sluice {
namespace {

constexpr int kColdSteps = 2;  // They also pay for page faults and for loading kernels.

// Standard deviations of logarithms.
constexpr double kGuessError = 0.6;
constexpr double kMachineDrift = 0.05;  // In one step.
constexpr double kStepNoise = 0.15;
constexpr double kLargestSurprise = 0.5;  // So that one stall teaches little.
constexpr double kRetained = 1 - 1.0 / 5000;

}  // namespace

PriceTracker::PriceTracker(const Prices& guess) : guess_(guess), prices_(guess) {
  for (int i = 0; i < kFactors; ++i) covariance_[i][i] = kGuessError * kGuessError;
}

void PriceTracker::AddSlice(const ModelPrices& prices, int begin, int end, int outputs,
                            Vector& parts) {
  parts[kReading] += prices.position * prices.Seen(end - 1);
  parts[kProducts] += prices.row * (end - begin) + prices.output * outputs;
  parts[kAttention] += prices.query * prices.Seen(std::midpoint(begin, end - 1)) * (end - begin);
}

void PriceTracker::Observe(const StepPlan& plan, double seconds) {
  if (seconds <= 0 || guess_.model.weights <= 0) return;
  Vector parts = {};
  parts[kReading] = prices_.model.weights;
  for (const StepItem& item : plan.items) {
    AddSlice(prices_.model, item.begin, item.end, item.rows(), parts);
  }
  parts[kAll] = parts[kReading] + parts[kProducts] + parts[kAttention];
  if (observed_ <= kColdSteps) {
    if (observed_++ == kColdSteps) logs_[kAll] = std::log(seconds / parts[kAll]);
    Reprice();
    return;
  }
  Drift();
  Correct(parts, seconds);
  if (plan.draft_seconds <= 0) return;

  parts = {};
  int rounds = 1;
  for (const DraftItem& draft : plan.drafts) {
    rounds = std::max(rounds, draft.tokens);
    const int end = draft.end + std::max(draft.tokens - 1, 0);
    AddSlice(prices_.draft, draft.begin, end, draft.tokens, parts);
    parts[kReading] += (end - draft.end) * prices_.draft.position * prices_.draft.Seen(end - 1);
  }
  parts[kReading] += rounds * prices_.draft.weights;
  parts[kAll] = parts[kDraft] = parts[kReading] + parts[kProducts] + parts[kAttention];
  Correct(parts, plan.draft_seconds);
}

void PriceTracker::Drift() {
  const auto retained = [](int factor) { return factor == kAll ? 1 : kRetained; };
  for (int i = 0; i < kFactors; ++i) {
    logs_[i] *= retained(i);
    for (int j = 0; j < kFactors; ++j) covariance_[i][j] *= retained(i) * retained(j);
    covariance_[i][i] += i == kAll ? kMachineDrift * kMachineDrift
                                   : (1 - kRetained * kRetained) * kGuessError * kGuessError;
  }
}

void PriceTracker::Correct(const Vector& parts, double seconds) {
  // A factor's share of the prediction is the slope of one logarithm against the other.
  const auto along_shares = [&](const Vector& values) {
    return std::inner_product(values.begin(), values.end(), parts.begin(), 0.0) / parts[kAll];
  };
  Vector pull = {};
  std::ranges::transform(covariance_, pull.begin(), along_shares);
  const double variance = along_shares(pull) + kStepNoise * kStepNoise;
  const double surprise =
      std::clamp(std::log(seconds / parts[kAll]), -kLargestSurprise, kLargestSurprise);
  for (int i = 0; i < kFactors; ++i) {
    logs_[i] += pull[i] / variance * surprise;
    for (int j = 0; j < kFactors; ++j) covariance_[i][j] -= pull[i] * pull[j] / variance;
  }
  Reprice();
}

void PriceTracker::Reprice() {
  const auto scaled = [&](ModelPrices prices, double common) {
    const auto factor = [&](Factor own) { return std::exp(common + logs_[own]); };
    prices.weights *= factor(kReading);
    prices.position *= factor(kReading);
    prices.row *= factor(kProducts);
    prices.output *= factor(kProducts);
    prices.query *= factor(kAttention);
    return prices;
  };
  prices_.model = scaled(guess_.model, logs_[kAll]);
  prices_.draft = scaled(guess_.draft, logs_[kAll] + logs_[kDraft]);
}

}  // namespace sluice
