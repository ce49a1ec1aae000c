#include "tools/bench/summary.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace sluice::bench {
namespace {

double Milliseconds(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

double Percentile(const std::vector<double>& sorted, double percent) {
  const double rank = percent / 100 * (sorted.size() - 1);
  const auto below = static_cast<size_t>(rank);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], rank - below);
}

struct Samples {
  std::vector<double> first_token_ms;
  std::vector<double> inter_token_ms;
  std::vector<double> per_output_token_ms;
  std::vector<double> end_to_end_ms;
  std::vector<double> prefill_rate;
  std::vector<double> decode_rate;

  void Add(const Record& record, const Usage& usage) {
    // An answer whose tokens have no text shows itself only by ending.
    const Clock::time_point first = record.chunks.empty() ? record.end : record.chunks.front();
    first_token_ms.push_back(Milliseconds(first - record.start));
    prefill_rate.push_back(1000 * usage.prompt_tokens / first_token_ms.back());
    end_to_end_ms.push_back(Milliseconds(record.end - record.start));
    for (size_t i = 1; i < record.chunks.size(); ++i) {
      inter_token_ms.push_back(Milliseconds(record.chunks[i] - record.chunks[i - 1]));
    }
    // An answer that came in one piece says nothing of the speed of decoding.
    if (usage.output_tokens > 1 && record.chunks.size() > 1) {
      per_output_token_ms.push_back(Milliseconds(record.end - first) / (usage.output_tokens - 1));
      decode_rate.push_back(1000 / per_output_token_ms.back());
    }
  }
};

double Duration(std::span<const Record> records) {
  if (records.empty()) return 0;
  const auto first = std::ranges::min_element(records, {}, &Record::start);
  const auto last = std::ranges::max_element(records, {}, &Record::end);
  return Seconds(last->end - first->start).count();
}

}  // namespace

std::optional<Distribution> Distribute(std::vector<double> samples) {
  if (samples.empty()) return std::nullopt;
  std::ranges::sort(samples);
  return Distribution{.mean = std::reduce(samples.begin(), samples.end()) / samples.size(),
                      .min = samples.front(),
                      .p50 = Percentile(samples, 50),
                      .p90 = Percentile(samples, 90),
                      .p99 = Percentile(samples, 99),
                      .max = samples.back()};
}

Summary Summarize(std::span<const Record> records, int input_len) {
  Summary summary{.seconds = Duration(records)};
  Samples samples;
  for (const Record& record : records) {
    if (!record.error.empty()) {
      ++summary.failed;
      ++summary.errors[record.error];
      continue;
    }
    const Usage usage = record.usage.value_or(Usage{input_len, std::ssize(record.chunks)});
    ++summary.completed;
    if (!record.usage) ++summary.without_usage;
    summary.tokens.prompt_tokens += usage.prompt_tokens;
    summary.tokens.output_tokens += usage.output_tokens;
    summary.tokens.cached_tokens += usage.cached_tokens;
    samples.Add(record, usage);
  }
  summary.first_token_ms = Distribute(std::move(samples.first_token_ms));
  summary.inter_token_ms = Distribute(std::move(samples.inter_token_ms));
  summary.per_output_token_ms = Distribute(std::move(samples.per_output_token_ms));
  summary.end_to_end_ms = Distribute(std::move(samples.end_to_end_ms));
  summary.prefill_rate = Distribute(std::move(samples.prefill_rate));
  summary.decode_rate = Distribute(std::move(samples.decode_rate));
  return summary;
}

}  // namespace sluice::bench
