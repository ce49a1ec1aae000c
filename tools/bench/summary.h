#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/bench/record.h"

namespace sluice::bench {

struct Distribution {
  double mean = 0;
  double min = 0;
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
  double max = 0;
};

// Percentiles interpolate between neighbours, as NumPy's do. Empty without samples.
std::optional<Distribution> Distribute(std::vector<double> samples);

// Failed requests count towards `errors` and `seconds` only.
struct Summary {
  int completed = 0;
  int failed = 0;
  std::map<std::string, int> errors;  // How often each occurred.
  int without_usage = 0;
  double seconds = 0;  // From the first request's start to the last one's end.
  Usage tokens;

  std::optional<Distribution> first_token_ms;
  std::optional<Distribution> inter_token_ms;       // Over all gaps between a stream's chunks.
  std::optional<Distribution> per_output_token_ms;  // After the first token.
  std::optional<Distribution> end_to_end_ms;
  std::optional<Distribution> prefill_rate;  // Tokens a second, for each request.
  std::optional<Distribution> decode_rate;
};

// A request without usage is taken to have `input_len` prompt tokens and one token in each chunk.
Summary Summarize(std::span<const Record> records, int input_len);

}  // namespace sluice::bench
