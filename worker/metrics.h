#pragma once

#include <prometheus/collectable.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace sluice {

// A worker's series, named as vLLM's are. Thread-safe.
class WorkerMetrics : public prometheus::Collectable {
 public:
  // `engine` must outlive the metrics.
  WorkerMetrics(const Engine& engine, const std::string& model_name);

  std::vector<prometheus::MetricFamily> Collect() const override;
  std::string Text() const;

 private:
  friend class RequestMeter;

  prometheus::Counter& NewCounter(const std::string& name, const std::string& help,
                                  const prometheus::Labels& labels = {});
  prometheus::Histogram& NewHistogram(const std::string& name, const std::string& help,
                                      const prometheus::Histogram::BucketBoundaries& buckets);

  const Engine& engine_;
  const std::string model_name_;
  prometheus::Registry registry_;
  prometheus::Counter& prompt_tokens_;
  prometheus::Counter& generation_tokens_;
  std::map<Finish, prometheus::Counter*> outcomes_;
  prometheus::Histogram& queue_time_;
  prometheus::Histogram& time_to_first_token_;
  prometheus::Histogram& inter_token_latency_;
  prometheus::Histogram& request_latency_;
  prometheus::Histogram& request_prompt_tokens_;
  prometheus::Histogram& request_generation_tokens_;
};

// Records one request, from the meter's construction on.
class RequestMeter : public SequenceObserver {
 public:
  RequestMeter(WorkerMetrics& metrics, int prompt_tokens)
      : metrics_(metrics), prompt_tokens_(prompt_tokens) {}

  void OnStart() override;
  void OnUpdate(const Update& update) override;

 private:
  using Clock = std::chrono::steady_clock;

  WorkerMetrics& metrics_;
  const int prompt_tokens_;
  const Clock::time_point arrival_ = Clock::now();
  Clock::time_point last_token_ = arrival_;
  int generated_ = 0;
};

}  // namespace sluice
