#include "router/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace sluice {
namespace {

using prometheus::Registry;

const char* Label(Protocol protocol) { return protocol == Protocol::kHttp ? "http" : "grpc"; }
const char* Label(Endpoint endpoint) { return endpoint == Endpoint::kChat ? "chat" : "completion"; }

constexpr const char* kOutcomes[] = {"ok", "cancelled", "refused", "unavailable", "error"};

const char* Outcome(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return "ok";
    case absl::StatusCode::kCancelled:
      return "cancelled";
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kUnauthenticated:
      return "refused";
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kResourceExhausted:
      return "unavailable";
    default:
      return "error";
  }
}

auto& Counters(Registry& registry, const std::string& name, const char* help) {
  return prometheus::BuildCounter().Name("sluice_router_" + name).Help(help).Register(registry);
}

auto& Gauges(Registry& registry, const std::string& name, const char* help) {
  return prometheus::BuildGauge().Name("sluice_router_" + name).Help(help).Register(registry);
}

prometheus::Histogram& Latency(Registry& registry, const std::string& name, const char* help) {
  const prometheus::Histogram::BucketBoundaries seconds = {
      0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600};
  return prometheus::BuildHistogram()
      .Name("sluice_router_" + name)
      .Help(help)
      .Register(registry)
      .Add({}, seconds);
}

// Built at each scrape, so that a replica's series go when it does.
std::string RenderReplicas(std::span<const RouterMetrics::ReplicaState> replicas) {
  if (replicas.empty()) return "";
  Registry registry;
  auto& up = Gauges(registry, "worker_up", "1 if the worker can serve, else 0.");
  auto& open = Gauges(registry, "worker_sequences_in_flight", "Open calls to the worker.");
  auto& sent = Counters(registry, "worker_sequences_total", "Sequences sent to the worker.");
  for (size_t i = 0; i < replicas.size(); ++i) {
    const prometheus::Labels labels = {{"replica", std::to_string(i)}};
    up.Add(labels).Set(replicas[i].up ? 1 : 0);
    open.Add(labels).Set(replicas[i].open_sequences);
    sent.Add(labels).Increment(static_cast<double>(replicas[i].sequences_sent));
  }
  return prometheus::TextSerializer().Serialize(registry.Collect());
}

}  // namespace

struct RouterMetrics::Series {
  prometheus::Counter& Requests(Protocol protocol, Endpoint endpoint, const char* outcome) {
    return requests.Add(
        {{"protocol", Label(protocol)}, {"endpoint", Label(endpoint)}, {"outcome", outcome}});
  }

  Registry registry;
  prometheus::Family<prometheus::Counter>& requests =
      Counters(registry, "requests_total", "Chat and completion requests that have ended.");
  prometheus::Gauge& in_flight =
      Gauges(registry, "requests_in_flight", "Chat and completion requests under way.").Add({});
  prometheus::Counter& failovers =
      Counters(registry, "failovers_total", "Sequences moved to another replica.").Add({});
  prometheus::Histogram& first_token = Latency(registry, "time_to_first_token_seconds",
                                               "From a request's arrival to its first output.");
  prometheus::Histogram& next_token =
      Latency(registry, "inter_token_latency_seconds", "Between one choice's outputs.");
  prometheus::Histogram& duration = Latency(registry, "request_duration_seconds",
                                            "From arrival to the end, for requests that succeed.");
};

RouterMetrics::RouterMetrics() : series_(std::make_unique<Series>()) {
  // A counter that first appears at 1 hides that first event from rate().
  for (const Protocol protocol : {Protocol::kHttp, Protocol::kGrpc}) {
    for (const Endpoint endpoint : {Endpoint::kChat, Endpoint::kCompletion}) {
      for (const char* outcome : kOutcomes) series_->Requests(protocol, endpoint, outcome);
    }
  }
}

RouterMetrics::~RouterMetrics() = default;

void RouterMetrics::RequestStarted() { series_->in_flight.Increment(); }

void RouterMetrics::RequestEnded(Protocol protocol, Endpoint endpoint, const absl::Status& status,
                                 Duration duration) {
  series_->Requests(protocol, endpoint, Outcome(status)).Increment();
  if (status.ok()) series_->duration.Observe(duration.count());
  series_->in_flight.Decrement();
}

void RouterMetrics::FirstToken(Duration since_arrival) {
  series_->first_token.Observe(since_arrival.count());
}

void RouterMetrics::NextToken(Duration since_previous) {
  series_->next_token.Observe(since_previous.count());
}

void RouterMetrics::Failover() { series_->failovers.Increment(); }

std::string RouterMetrics::Render(std::span<const ReplicaState> replicas) const {
  return prometheus::TextSerializer().Serialize(series_->registry.Collect()) +
         RenderReplicas(replicas);
}

}  // namespace sluice
