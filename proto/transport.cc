#include "proto/transport.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <netdb.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/mutex.h"
#include "engine/base/limits.h"
#include "engine/base/log.h"
#include "engine/base/status.h"
#include "grpc/health/v1/health.pb.h"

namespace sluice {
namespace {

constexpr int kKeepaliveMs = 20'000;
constexpr int kShortestAllowedPingMs = 5'000;

// A peer with a bad certificate fails at every attempt, so a repeated line is held back a while.
void LogForLibrary(const char* library, bool is_error, const std::string& text) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kQuiet{10};
  struct Previous {
    std::mutex mutex;
    std::string text;
    Clock::time_point time;
  };
  static auto* const previous = new Previous;  // gRPC's threads outlive main.
  const std::lock_guard lock(previous->mutex);
  if (text == previous->text && Clock::now() - previous->time < kQuiet) return;
  previous->text = text;
  previous->time = Clock::now();
  LogLine(is_error ? LogLevel::kWarning : LogLevel::kInfo, library, {{"detail", text}});
}

void ConfigureLibraries() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Debian's Abseil checks the order of gRPC's locks, under one lock for the whole process.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    // Left alone, both write to standard error in formats of their own.
    gpr_set_log_function([](gpr_log_func_args* line) {
      LogForLibrary("gRPC reports", line->severity == GPR_LOG_SEVERITY_ERROR, line->message);
    });
    namespace pb = google::protobuf;
    pb::SetLogHandler([](pb::LogLevel level, const char*, int, const std::string& text) {
      LogForLibrary("Protobuf reports", level >= pb::LOGLEVEL_WARNING, text);
    });
  });
}

std::shared_ptr<grpc::ServerCredentials> ServerCredentials(const Tls& tls) {
  if (!tls.enabled) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.authorities.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                              : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.authorities;
  options.pem_key_cert_pairs.push_back({tls.private_key, tls.certificate_chain});
  return grpc::SslServerCredentials(options);
}

std::shared_ptr<grpc::ChannelCredentials> ChannelCredentials(const Tls& tls) {
  if (!tls.enabled) return grpc::InsecureChannelCredentials();
  return grpc::SslCredentials({tls.authorities, tls.private_key, tls.certificate_chain});
}

// gRPC only logs why it cannot listen, so try the address first to learn the cause.
absl::Status CheckCanListen(const std::string& host, int port, const GrpcServerOptions& options) {
  const auto failure = [&](const char* cause, const std::string& flag) {
    return absl::FailedPreconditionError(Message("cannot listen for gRPC on ",
                                                 JoinHostPort(host, port), ": ", cause,
                                                 ". Choose another with ", flag, "."));
  };
  const addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    return failure(gai_strerror(error), options.host_flag);
  }
  const int probe = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const absl::Cleanup release = [&] {
    close(probe);
    freeaddrinfo(found);
  };
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (bind(probe, found->ai_addr, found->ai_addrlen) == 0) return absl::OkStatus();
  return failure(std::strerror(errno),
                 errno == EADDRNOTAVAIL ? options.host_flag : options.port_flag);
}

// A builder takes the plugins that exist when it is made.
void PrepareForServers() {
  ConfigureLibraries();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::health::v1::HealthCheckRequest::descriptor();  // Links it in, for reflection.
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

void SetLimits(const GrpcServerOptions& options, grpc::ServerBuilder& builder) {
  const auto set_unless_zero = [&](const char* name, int64_t value) {
    if (value > 0) builder.AddChannelArgument(name, static_cast<int>(value));
  };
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kShortestAllowedPingMs);
  builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, static_cast<int>(kMaxHeaderBytes));
  // The grace that follows the age is left without limit, so that no stream is cut.
  set_unless_zero(GRPC_ARG_MAX_CONNECTION_AGE_MS, options.max_connection_age.count());
  set_unless_zero(GRPC_ARG_MAX_CONNECTION_IDLE_MS, options.idle_timeout.count());
  set_unless_zero(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, options.idle_timeout.count());
  set_unless_zero(GRPC_ARG_MAX_CONCURRENT_STREAMS, options.max_calls_per_connection);
  if (options.max_buffered_bytes > 0) {
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(options.max_buffered_bytes));
  }
  builder.SetMaxReceiveMessageSize(options.max_request_bytes);
  builder.SetMaxSendMessageSize(kMaxGrpcMessageBytes);
}

// Null if it cannot start.
std::unique_ptr<grpc::Server> Build(grpc::ServerBuilder& builder, grpc::Service& service,
                                    const std::string& service_name,
                                    const GrpcServerOptions& options) {
  SetLimits(options, builder);
  builder.RegisterService(&service);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return nullptr;
  server->GetHealthCheckService()->SetServingStatus(service_name, false);
  server->GetHealthCheckService()->SetServingStatus(false);
  return server;
}

}  // namespace

absl::StatusOr<GrpcServer> StartGrpcServer(const std::string& host, int port,
                                           grpc::Service& service, const std::string& service_name,
                                           const GrpcServerOptions& options) {
  PrepareForServers();
  RETURN_IF_ERROR(CheckCanListen(host, port, options));
  GrpcServer result;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(JoinHostPort(host, port), ServerCredentials(options.tls), &result.port);
  // By default gRPC would share a port in use with the process that holds it.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  result.server = Build(builder, service, service_name, options);
  if (result.server == nullptr || result.port == 0) {
    return absl::FailedPreconditionError("cannot listen for gRPC on " + JoinHostPort(host, port));
  }
  return result;
}

absl::StatusOr<GrpcServer> StartGrpcServerWithoutPort(grpc::Service& service,
                                                      const std::string& service_name,
                                                      const GrpcServerOptions& options) {
  using Entrance = grpc::experimental::ExternalConnectionAcceptor;
  PrepareForServers();
  grpc::ServerBuilder builder;
  const std::shared_ptr<Entrance> entrance = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      ServerCredentials(options.tls));
  GrpcServer result = {.server = Build(builder, service, service_name, options)};
  if (result.server == nullptr) return absl::FailedPreconditionError("cannot start gRPC's server");
  result.adopt = [entrance](int socket) {
    Entrance::NewConnectionParameters connection = {.fd = socket};
    entrance->HandleNewConnection(&connection);
  };
  return result;
}

std::shared_ptr<grpc::Channel> OpenGrpcChannel(const std::string& address, const Tls& tls,
                                               std::chrono::milliseconds patience) {
  ConfigureLibraries();
  grpc::ChannelArguments arguments;
  if (!tls.name.empty()) arguments.SetSslTargetNameOverride(tls.name);
  arguments.SetMaxReceiveMessageSize(kMaxGrpcMessageBytes);
  arguments.SetMaxSendMessageSize(kMaxGrpcMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // By default a name whose worker came back elsewhere is looked up only every 30 s.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, std::max<int>(kKeepaliveMs, patience.count()));
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(address, ChannelCredentials(tls), arguments);
}

void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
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
