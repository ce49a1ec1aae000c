#pragma once

namespace sluice {

// How often guesses were right, with old ones counting less.
class HitRate {
 public:
  void Note(int hits, int misses) {
    hits_ += hits;
    guesses_ += hits + misses;
  }

  // Called once for each event, it leaves about the last `memory` of them.
  void Fade(double memory) {
    hits_ -= hits_ / memory;
    guesses_ -= guesses_ / memory;
  }

  // The chance of the next guess, where `expected` counts as a few guesses more.
  double Chance(double expected) const {
    constexpr double kWeight = 4;
    return (hits_ + kWeight * expected) / (guesses_ + kWeight);
  }

 private:
  double hits_ = 0;
  double guesses_ = 0;
};

}  // namespace sluice
