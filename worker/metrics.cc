#include "worker/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <utility>

namespace sluice {
namespace {

using prometheus::MetricType;

// Further names under which vLLM's dashboards and gateways look for a series: two that it used to
// have, and the longest choice of a request, which here has only one.
constexpr std::pair<const char*, const char*> kVllmAliases[] = {
    {"kv_cache_usage_perc", "gpu_cache_usage_perc"},
    {"inter_token_latency_seconds", "time_per_output_token_seconds"},
    {"request_generation_tokens", "request_max_num_generation_tokens"},
};

void AddVllmAliases(std::vector<prometheus::MetricFamily>& families) {
  for (const auto& [name, alias] : kVllmAliases) {
    prometheus::MetricFamily copy =
        *std::ranges::find(families, name, &prometheus::MetricFamily::name);
    copy.name = alias;
    families.push_back(std::move(copy));
  }
}

// 1, 2, 5, 10, 20, 50, ..., each divided by `divisor`.
prometheus::Histogram::BucketBoundaries Buckets(double divisor, int decades) {
  prometheus::Histogram::BucketBoundaries buckets;
  for (int decade = 0, power = 1; decade < decades; ++decade, power *= 10) {
    for (const int step : {1, 2, 5}) buckets.push_back(step * power / divisor);
  }
  return buckets;
}

prometheus::Histogram::BucketBoundaries TimeBuckets() { return Buckets(1000, 6); }
prometheus::Histogram::BucketBoundaries TokenBuckets() { return Buckets(1, 6); }

double Seconds(std::chrono::duration<double> time) { return time.count(); }

}  // namespace

WorkerMetrics::WorkerMetrics(const Engine& engine, const std::string& model_name,
                             std::string prefix)
    : engine_(engine),
      model_name_(model_name),
      prefix_(std::move(prefix)),
      steps_(engine, model_name),
      prompt_tokens_(NewCounter("prompt_tokens_total", "Prompt tokens, cached ones included.")),
      generation_tokens_(NewCounter("generation_tokens_total", "Tokens generated.")),
      resumed_(NewCounter("resumed_requests_total", "Requests that went on from earlier output.")),
      queue_time_(NewHistogram("request_queue_time_seconds", "From arrival to the first step.",
                               TimeBuckets())),
      prefill_time_(NewHistogram("request_prefill_time_seconds",
                                 "From the first step to the first token.", TimeBuckets())),
      decode_time_(NewHistogram("request_decode_time_seconds", "From the first token to the last.",
                                TimeBuckets())),
      time_per_output_token_(NewHistogram("request_time_per_output_token_seconds",
                                          "A request's mean time between tokens.", TimeBuckets())),
      time_to_first_token_(NewHistogram("time_to_first_token_seconds",
                                        "From arrival to the first token.", TimeBuckets())),
      inter_token_latency_(NewHistogram("inter_token_latency_seconds",
                                        "Between a request's tokens.", TimeBuckets())),
      request_latency_(
          NewHistogram("e2e_request_latency_seconds", "From arrival to the end.", TimeBuckets())),
      request_prompt_tokens_(
          NewHistogram("request_prompt_tokens", "Prompt tokens of a request.", TokenBuckets())),
      request_generation_tokens_(NewHistogram("request_generation_tokens",
                                              "Tokens generated for a request.", TokenBuckets())) {
  using enum CallOutcome;
  for (const CallOutcome outcome : {kStop, kLength, kAbort, kError, kRefused, kHandedOver}) {
    outcomes_[outcome] = &NewCounter("request_success_total", "Requests that ended, by how.",
                                     {{"finished_reason", NameOf(outcome)}});
  }
}

prometheus::Counter& WorkerMetrics::NewCounter(const std::string& name, const std::string& help,
                                               const prometheus::Labels& labels) {
  return prometheus::BuildCounter()
      .Name(name)
      .Help(help)
      .Labels({{"model_name", model_name_}})
      .Register(registry_)
      .Add(labels);
}

prometheus::Histogram& WorkerMetrics::NewHistogram(
    const std::string& name, const std::string& help,
    const prometheus::Histogram::BucketBoundaries& buckets) {
  return prometheus::BuildHistogram()
      .Name(name)
      .Help(help)
      .Labels({{"model_name", model_name_}})
      .Register(registry_)
      .Add({}, buckets);
}

std::vector<prometheus::MetricFamily> WorkerMetrics::Collect() const {
  std::vector<prometheus::MetricFamily> families = registry_.Collect();
  const auto add = [&](MetricType type, const std::string& name, const char* help, double value,
                       std::vector<prometheus::ClientMetric::Label> labels = {}) {
    prometheus::ClientMetric metric;
    metric.label = std::move(labels);
    metric.label.push_back({"model_name", model_name_});
    metric.gauge.value = metric.counter.value = value;
    if (families.back().name != name) families.push_back({name, help, type});
    families.back().metric.push_back(metric);
  };
  const SchedulerStats stats = engine_.stats();
  const ModelInfo& model = engine_.model();
  add(MetricType::Gauge, "num_requests_running", "Sequences that hold KV blocks.", stats.running);
  add(MetricType::Gauge, "num_requests_waiting", "Sequences that wait for room.", stats.waiting);
  add(MetricType::Gauge, "kv_cache_usage_perc", "The share of KV blocks in use, from 0 to 1.",
      static_cast<double>(stats.blocks_held) / model.scheduling.blocks);
  add(MetricType::Counter, "prefix_cache_queries_total", "Prompt tokens looked up in the cache.",
      stats.cache_queries);
  add(MetricType::Counter, "prefix_cache_hits_total", "Prompt tokens found in the cache.",
      stats.cache_hits);
  add(MetricType::Counter, "num_preemptions_total", "Sequences that gave up their KV blocks.",
      stats.preemptions);
  add(MetricType::Counter, "spec_decode_num_draft_tokens_total", "Tokens guessed ahead.",
      stats.draft_tokens);
  add(MetricType::Counter, "spec_decode_num_accepted_tokens_total",
      "Guessed tokens that were kept.", stats.accepted_tokens);
  for (size_t rank = 0; rank < model.rank_weight_bytes.size(); ++rank) {
    add(MetricType::Gauge, "weight_bytes", "Bytes of weights held.", model.rank_weight_bytes[rank],
        {{"rank", std::to_string(rank)}});
  }
  add(MetricType::Gauge, "cache_config_info", "The KV cache's settings, as labels.", 1,
      {{"block_size", std::to_string(kBlockTokens)},
       {"num_gpu_blocks", std::to_string(model.scheduling.blocks)},
       {"cache_dtype", std::string(NameOf(model.kv_dtype))},
       {"enable_prefix_caching", model.scheduling.prefix_cache ? "True" : "False"}});
  steps_.AppendTo(families);
  if (prefix_ == "vllm:") AddVllmAliases(families);
  for (prometheus::MetricFamily& family : families) family.name.insert(0, prefix_);
  return families;
}

std::string WorkerMetrics::Text() const {
  return prometheus::TextSerializer().Serialize(Collect());
}

void RequestMeter::NoteStart() {
  start_ = Clock::now();
  metrics_.queue_time_.Observe(Seconds(*start_ - arrival_));
  if (resumed_tokens_ > 0) metrics_.resumed_.Increment();
}

void RequestMeter::NoteUpdate(const Update& update) {
  const Clock::time_point now = Clock::now();
  cached_tokens_ = update.cached_tokens;
  const bool prompt_done = !update.tokens.empty() || update.finish == Finish::kLength;
  if (generated_ == 0 && prompt_done) {
    metrics_.prompt_tokens_.Increment(prompt_tokens_);
    first_token_ = now;
  }
  for (size_t i = 0; i < update.tokens.size(); ++i) {
    (generated_++ == 0 ? metrics_.time_to_first_token_ : metrics_.inter_token_latency_)
        .Observe(Seconds(now - std::exchange(last_token_, now)));
    metrics_.generation_tokens_.Increment();
  }
}

void RequestMeter::NoteOutcome(CallOutcome outcome) {
  end_ = Clock::now();
  metrics_.outcomes_.at(outcome)->Increment();
  if (outcome == CallOutcome::kRefused) return;  // Or overload would seem to lower the latency.
  metrics_.request_latency_.Observe(Seconds(*end_ - arrival_));
  metrics_.request_prompt_tokens_.Observe(prompt_tokens_);
  metrics_.request_generation_tokens_.Observe(generated_);
  if (!first_token_) return;
  const double decode = generated_ > 1 ? Seconds(last_token_ - *first_token_) : 0;
  metrics_.prefill_time_.Observe(times().prefill);
  metrics_.decode_time_.Observe(decode);
  if (generated_ > 1) metrics_.time_per_output_token_.Observe(decode / (generated_ - 1));
}

RequestTimes RequestMeter::times() const {
  const Clock::time_point end = end_.value_or(Clock::now());
  const Clock::time_point start = start_.value_or(end);
  const Clock::time_point first_token = first_token_.value_or(end);
  return {Seconds(start - arrival_), Seconds(first_token - start), Seconds(end - first_token)};
}

}  // namespace sluice
