// What a run sends, and when. All of it follows from the seed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/base/token.h"

namespace sluice::bench {

struct Workload {
  int input_len = 512;
  int prefix_len = 0;  // How much of input_len every prompt has in common.
  int vocab_size = 32000;
  uint64_t seed = 0;

  // The prompt of request `index`, as input_len random ids or as many common English words.
  std::vector<TokenId> TokenPrompt(int index) const;
  std::string WordPrompt(int index) const;
};

// The times of `count` arrivals at `rate` a second, in seconds from the first.
std::vector<double> PoissonArrivals(int count, double rate, uint64_t seed);

}  // namespace sluice::bench
