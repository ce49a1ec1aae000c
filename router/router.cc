#include "router/router.h"

#include <thread>
#include <utility>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/text_file.h"
#include "engine/text/utf8.h"
#include "net/event_loop.h"
#include "net/http/cors.h"
#include "net/http/http_server.h"
#include "net/request_budget.h"
#include "net/slow_readers.h"
#include "proto/exposure.h"
#include "proto/transport.h"
#include "router/admin/admin_routes.h"
#include "router/admin/admin_server.h"
#include "router/chat/chat_template.h"
#include "router/generation/service.h"
#include "router/grpc/inference_server.h"
#include "router/metrics.h"
#include "router/openai/routes.h"
#include "router/pool/grpc_worker_client.h"
#include "router/pool/worker_pool.h"

namespace sluice {
namespace {

// Enough that a few huge prompts do not hold up the small ones. Idle threads cost nothing.
constexpr int kTextThreads = 4;
constexpr std::chrono::milliseconds kDrainPollInterval{10};

absl::StatusOr<std::string> ReadTemplate(const std::string& path) {
  if (path.empty()) return "";
  ASSIGN_OR_RETURN(std::string source, ReadTextFile(ExpandHome(path)));
  if (source.empty()) return InvalidArgument(path, " is empty");
  if (const absl::StatusOr<Json> json = ParseJson(source); json.ok() && json->is_object()) {
    return InvalidArgument(path, " is JSON. Give a file that holds only the Jinja template.");
  }
  RETURN_IF_ERROR(WithContext(ChatTemplate::Create("", source).status(), path));
  if (source.find("messages") == source.npos) {
    LogWarning("--chat-template: ", path, " never uses `messages`, so no chat reaches the model");
  }
  return source;
}

// What the options' files hold.
struct Settings {
  std::string chat_template;
  ApiKeys api_keys;
  ApiKeys admin_keys;
  Tls tls;
  Tls worker_tls;
  CorsOptions cors;
};

absl::StatusOr<Settings> LoadSettings(const RouterOptions& options) {
  absl::StatusOr<std::string> chat_template = ReadTemplate(options.chat_template);
  if (!chat_template.ok()) return WithContext(chat_template.status(), "--chat-template");
  RETURN_IF_ERROR(
      WithContext(ValidateUtf8(options.default_system_prompt), "--default-system-prompt"));
  Settings settings = {*std::move(chat_template)};
  ASSIGN_OR_RETURN(settings.api_keys, ApiKeys::Load(options.api_keys));
  ASSIGN_OR_RETURN(settings.admin_keys, ApiKeys::Load(options.admin_keys));
  ASSIGN_OR_RETURN(settings.tls, LoadServerTls(options.tls));
  ASSIGN_OR_RETURN(settings.worker_tls, LoadClientTls(kWorkerTlsPrefix, options.worker_tls));
  ASSIGN_OR_RETURN(settings.cors, NormalizeCorsOptions(options.cors));
  return settings;
}

void WarnOfExposure(const RouterOptions& options, const Settings& settings) {
  if (const auto warning =
          RouterExposureWarning(options.host, !settings.api_keys.empty(), settings.tls)) {
    LogWarning(*warning);
  }
  if (!options.admin_port && !options.admin_grpc_port) return;
  if (const auto warning =
          AdminExposureWarning(options.admin_host, !settings.admin_keys.empty(), settings.tls)) {
    LogWarning(*warning);
  }
}

}  // namespace

// One loop thread owns the connections, the pool and the running requests, so none of them has a
// lock. Whatever grows with the size of a request runs on the text threads.
struct Router::Parts {
  Parts(RouterOptions given, Settings loaded)
      : options(std::move(given)),
        settings(std::move(loaded)),
        pool(
            loop, text_threads, options.pool,
            [this](const std::string& address) {
              const auto patience = ToMilliseconds(options.pool.worker_timeout);
              return NewGrpcWorkerClient(OpenGrpcChannel(address, settings.worker_tls, patience),
                                         loop);
            },
            settings.chat_template,
            [this](bool ready) {
              if (grpc != nullptr) grpc->SetServing(ready);
            }),
        service(loop, text_threads, pool, metrics,
                {options.default_system_prompt, options.trust_special_tokens}),
        routes(service, pool, metrics, settings.api_keys, options.include_worker_metrics) {}

  // Each step ends a source of work for the threads that are joined after it.
  ~Parts() {
    loop.Call([this] {
      service.Shutdown();
      pool.Shutdown();
      slow_readers.Stop();
      if (http != nullptr) http->Stop();
      if (admin_http != nullptr) admin_http->Stop();
    });
    admin_grpc.reset();
    grpc.reset();
    text_threads.Join();
    loop.Join();
  }

  absl::Status Listen() {
    const std::chrono::milliseconds age = ToMilliseconds(MaxConnectionAge(options));
    ASSIGN_OR_RETURN(http, HttpServer::Listen({.host = options.host,
                                               .port = options.port,
                                               .idle_timeout = options.idle_timeout,
                                               .tls = settings.tls,
                                               .max_connection_age = age,
                                               .slow_readers = &slow_readers,
                                               .budget = &budget},
                                              loop, routes_with_cors));
    ASSIGN_OR_RETURN(
        grpc, InferenceServer::Listen({options.host, options.grpc_port, settings.tls, age,
                                       options.idle_timeout, options.pool.max_concurrent_requests},
                                      service, settings.api_keys, slow_readers, budget));
    return absl::OkStatus();
  }

  absl::Status ListenForAdmins() {
    if (options.admin_port) {
      ASSIGN_OR_RETURN(admin_http, HttpServer::Listen({.host = options.admin_host,
                                                       .port = *options.admin_port,
                                                       .idle_timeout = options.idle_timeout,
                                                       .tls = settings.tls,
                                                       .host_flag = "--admin-host",
                                                       .port_flag = "--admin-port"},
                                                      loop, admin_routes));
    }
    if (options.admin_grpc_port) {
      ASSIGN_OR_RETURN(admin_grpc, AdminServer::Listen(
                                       {options.admin_host, *options.admin_grpc_port, settings.tls},
                                       loop, pool, settings.admin_keys));
    }
    return absl::OkStatus();
  }

  // A request counts until its last byte has left.
  bool Answering() {
    bool over_http = false;
    loop.Call([&] { over_http = http->answering(); });
    return over_http || grpc->answering();
  }

  const RouterOptions options;
  const Settings settings;
  RequestBudget budget;  // Tasks of the loops hold shares of it.
  EventLoop loop{1};
  EventLoop text_threads{kTextThreads};
  RouterMetrics metrics;
  WorkerPool pool;
  Service service;
  SlowReaders slow_readers{loop, {.patience = options.idle_timeout}};
  Routes routes;
  CorsHandler routes_with_cors{settings.cors, "X-Request-Id, Retry-After", routes};
  AdminRoutes admin_routes{pool, settings.admin_keys};
  std::unique_ptr<HttpServer> http;
  std::unique_ptr<InferenceServer> grpc;
  std::unique_ptr<HttpServer> admin_http;
  std::unique_ptr<AdminServer> admin_grpc;
};

absl::StatusOr<std::unique_ptr<Router>> Router::Start(const RouterOptions& options) {
  ASSIGN_OR_RETURN(Settings settings, LoadSettings(options));
  WarnOfExposure(options, settings);
  RaiseDescriptorLimit();
  auto parts = std::make_unique<Parts>(options, std::move(settings));
  RETURN_IF_ERROR(parts->Listen());
  RETURN_IF_ERROR(parts->ListenForAdmins());
  return std::unique_ptr<Router>(new Router(std::move(parts)));
}

Router::Router(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Router::~Router() = default;

void Router::SetWorkers(const std::vector<std::string>& addresses) {
  parts_->loop.Call([&] { parts_->pool.SetWorkers(addresses); });
}

void Router::SetFailingSources(int count) { parts_->metrics.SetFailingSources(count); }

absl::Status Router::WaitUntilReady(std::chrono::milliseconds timeout) {
  return parts_->pool.catalog().WaitUntilAllUp(timeout);
}

void Router::Drain(const std::function<bool()>& interrupted) {
  using Clock = std::chrono::steady_clock;
  Parts& parts = *parts_;
  const Clock::time_point start = Clock::now();
  const auto wait_while = [&](const std::function<bool()>& condition) {
    while (condition()) {
      if (Clock::now() - start >= ToMilliseconds(parts.options.drain_timeout) || interrupted()) {
        return false;
      }
      std::this_thread::sleep_for(kDrainPollInterval);
    }
    return true;
  };
  parts.grpc->FailHealth();
  parts.loop.Call([&] {
    parts.routes.FailHealth();
    parts.http->EndKeepAlive();
  });
  const std::chrono::milliseconds delay = ToMilliseconds(DrainDelay(parts.options));
  if (delay.count() > 0 || parts.Answering()) {
    LogInfo("draining; a second signal ends the open requests at once");
  }
  if (!wait_while([&] { return Clock::now() - start < delay; })) return;
  parts.loop.Call([&] { parts.service.Drain(); });
  parts.grpc->SendClientsAway();
  if (!wait_while([&] { return parts.Answering(); })) {
    LogWarning("ending the requests that are still open");
  }
}

std::string Router::urls() const {
  const Parts& parts = *parts_;
  const auto url = [&](const char* scheme, const std::string& host, int port) {
    return Message(scheme, parts.settings.tls.enabled ? "s://" : "://", JoinHostPort(host, port));
  };
  const std::string& admin_host = parts.options.admin_host;
  std::string urls = url("http", parts.options.host, http_port()) + " " +
                     url("grpc", parts.options.host, grpc_port());
  if (parts.admin_http || parts.admin_grpc) urls += " admin:";
  if (parts.admin_http) urls += " " + url("http", admin_host, parts.admin_http->port());
  if (parts.admin_grpc) urls += " " + url("grpc", admin_host, parts.admin_grpc->port());
  return urls;
}

int Router::http_port() const { return parts_->http->port(); }

int Router::grpc_port() const { return parts_->grpc->port(); }

}  // namespace sluice
