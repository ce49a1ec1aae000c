#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "engine/base/flags.h"
#include "engine/base/limits.h"
#include "net/http/cors.h"
#include "proto/tls.h"
#include "router/api_keys.h"
#include "router/pool/options.h"

namespace sluice {

inline constexpr char kWorkerTlsPrefix[] = "--worker-ssl-";

// RouterFlags' help describes each field. A port of 0 takes a free one, and times are in seconds.
struct RouterOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  int grpc_port = 8001;
  std::string admin_host = "127.0.0.1";
  std::optional<int> admin_port;
  std::optional<int> admin_grpc_port;
  std::optional<double> max_connection_age;

  ApiKeyOptions api_keys = {
      .flag = "--api-key", .environment = "SLUICE_API_KEY", .read_peer_variables = true};
  ApiKeyOptions admin_keys = {.flag = "--admin-api-key", .environment = "SLUICE_ADMIN_API_KEY"};
  TlsOptions tls;
  TlsOptions worker_tls;
  CorsOptions cors;

  std::optional<double> drain_delay;
  double drain_timeout = 25;  // Within the 30 that Kubernetes gives by default.

  std::string chat_template;  // A Jinja file that replaces every model's own template.
  std::string default_system_prompt;
  bool trust_special_tokens = false;
  PoolOptions pool;
  // Adds every worker's series to /metrics, labelled `replica`. Not a flag.
  bool include_worker_metrics = false;
  std::chrono::milliseconds idle_timeout = kHttpIdleTimeout;  // Of gRPC too. Not a flag.
};

// The flags that fill `options`, which must outlive them.
Flags RouterFlags(RouterOptions& options);

// Those for worker_tls, which a router over workers of its own has no use for.
Flags WorkerTlsFlags(RouterOptions& options);

// The flags, or their defaults. Both serve balancers, so on loopback the default is 0.
double DrainDelay(const RouterOptions& options);
double MaxConnectionAge(const RouterOptions& options);

}  // namespace sluice
