#pragma once

#include <vector>

#include "tools/bench/record.h"
#include "tools/bench/target.h"

namespace sluice::bench {

struct Schedule {
  int first_index = 0;  // Into the workload's prompts.
  int count = 0;
  int max_concurrency = 1;
  // When each request is due, in seconds from the start. Its latency counts from then even if it
  // has to wait for a free slot. If empty, a request is due as soon as a slot is free.
  std::vector<double> arrivals;
};

// Returns when every request has ended.
std::vector<Record> RunLoad(Target& target, const Schedule& schedule);

}  // namespace sluice::bench
