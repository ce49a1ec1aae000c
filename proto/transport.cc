#include "proto/transport.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "engine/base/status.h"
#include "grpc/health/v1/health.pb.h"

namespace sluice {
namespace {

constexpr int kKeepaliveMs = 20'000;
constexpr int kShortestAllowedPingMs = 5'000;

// gRPC only logs why it cannot listen, so try the address first to learn the cause.
absl::Status CheckCanListen(const std::string& host, int port) {
  const auto failure = [&](const char* cause, const char* flag) {
    return absl::FailedPreconditionError(Message("cannot listen for gRPC on ",
                                                 JoinHostPort(host, port), ": ", cause,
                                                 ". Choose another with ", flag, "."));
  };
  const addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    return failure(gai_strerror(error), "--host");
  }
  const int probe = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const absl::Cleanup release = [&] {
    close(probe);
    freeaddrinfo(found);
  };
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (bind(probe, found->ai_addr, found->ai_addrlen) == 0) return absl::OkStatus();
  return failure(std::strerror(errno), errno == EADDRNOTAVAIL ? "--host" : "--grpc-port");
}

}  // namespace

absl::StatusOr<GrpcServer> StartGrpcServer(const std::string& host, int port,
                                           grpc::Service& service, const std::string& service_name,
                                           int max_request_bytes) {
  RETURN_IF_ERROR(CheckCanListen(host, port));
  grpc::EnableDefaultHealthCheckService(true);
  grpc::health::v1::HealthCheckRequest::descriptor();  // Links it in, for reflection.
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  GrpcServer result;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(JoinHostPort(host, port), grpc::InsecureServerCredentials(),
                           &result.port);
  // By default gRPC would share a port in use with the process that holds it.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kShortestAllowedPingMs);
  builder.SetMaxReceiveMessageSize(max_request_bytes);
  builder.SetMaxSendMessageSize(kMaxGrpcMessageBytes);
  builder.RegisterService(&service);
  result.server = builder.BuildAndStart();
  if (result.server == nullptr || result.port == 0) {
    return absl::FailedPreconditionError("cannot listen for gRPC on " + JoinHostPort(host, port));
  }
  result.server->GetHealthCheckService()->SetServingStatus(service_name, false);
  result.server->GetHealthCheckService()->SetServingStatus(false);
  return result;
}

std::shared_ptr<grpc::Channel> OpenGrpcChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxGrpcMessageBytes);
  arguments.SetMaxSendMessageSize(kMaxGrpcMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

std::string JoinHostPort(const std::string& host, int port) {
  const bool ipv6 = host.find(':') != std::string::npos;
  return (ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

// Both libraries number their codes alike.
grpc::Status ToGrpcStatus(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromGrpcStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace sluice
