// gRPC settings that both ends of a connection must agree on.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server.h>
#include <grpcpp/support/status.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "engine/base/limits.h"
#include "proto/tls.h"

namespace sluice {

struct GrpcServerOptions {
  Tls tls;
  int max_request_bytes = kMaxGrpcMessageBytes;
  // After about this long a client is asked to connect anew. Its open calls go on. 0 is never.
  std::chrono::milliseconds max_connection_age{};
  // For a handshake, and for a connection without calls. 0 is 120 s for the one and no limit for
  // the other.
  std::chrono::milliseconds idle_timeout{};
  int max_calls_per_connection = 0;  // Clients hold further ones back. 0 is no limit.
  size_t max_buffered_bytes = 0;     // Beyond this gRPC cancels calls. 0 is no limit.
  // For errors to name.
  std::string host_flag = "--host";
  std::string port_flag = "--grpc-port";
};

struct GrpcServer {
  std::unique_ptr<grpc::Server> server;
  int port = 0;
  std::function<void(int socket)> adopt;  // Where it has no port. Not after its Shutdown.
};

// Serves `service` with standard health and reflection. Health starts as NOT_SERVING, for the
// server and for `service_name`. Port 0 takes a free one; a port in use is an error.
absl::StatusOr<GrpcServer> StartGrpcServer(const std::string& host, int port,
                                           grpc::Service& service, const std::string& service_name,
                                           const GrpcServerOptions& options = {});

// The same for non-blocking sockets that the caller accepts. gRPC's own listener takes any number,
// and stops for good when it once runs out of descriptors.
absl::StatusOr<GrpcServer> StartGrpcServerWithoutPort(grpc::Service& service,
                                                      const std::string& service_name,
                                                      const GrpcServerOptions& options);

// A channel with its own connection, which ignores proxy variables and reconnects within a second.
// It gives up on a peer that answers no ping for 20 s, or for `patience` if that is longer.
std::shared_ptr<grpc::Channel> OpenGrpcChannel(const std::string& address, const Tls& tls = {},
                                               std::chrono::milliseconds patience = {});

// To the hard limit: each connection takes one, and the usual soft limit is 1,024.
void RaiseDescriptorLimit();

// "host:port", with an IPv6 host in brackets.
std::string JoinHostPort(const std::string& host, int port);

grpc::Status ToGrpcStatus(const absl::Status& status);
absl::Status FromGrpcStatus(const grpc::Status& status);

}  // namespace sluice
