#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "router/generation/service.h"
#include "router/http/http_server.h"
#include "router/metrics.h"
#include "router/pool/worker_pool.h"

namespace sluice {

// The router's HTTP routes. Belongs to the router's loop.
class Routes : public HttpHandler {
 public:
  Routes(Service& service, const WorkerPool& pool, const RouterMetrics& metrics,
         bool include_worker_metrics);

  void Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) override;
  HttpResponse Refusal(int status, std::string_view message) const override;

 private:
  using Responder = std::shared_ptr<HttpResponder>;
  using JsonTask = std::function<absl::StatusOr<std::string>(const HttpRequest&)>;

  void Chat(HttpRequest& request, const Responder& responder);
  void Complete(HttpRequest& request, const Responder& responder);
  void Tokenize(HttpRequest& request, const Responder& responder);
  void Detokenize(HttpRequest& request, const Responder& responder);
  void Models(HttpRequest& request, const Responder& responder);
  void OneModel(HttpRequest& request, const Responder& responder);
  void Health(HttpRequest& request, const Responder& responder);
  void Metrics(HttpRequest& request, const Responder& responder);

  void Generate(Endpoint endpoint, HttpRequest& request, const Responder& responder);

  // Checks the API key and answers with the JSON that `task` makes, on a text thread.
  void AnswerOffLoop(HttpRequest& request, const Responder& responder, JsonTask task);

  Service& service_;
  const WorkerPool& pool_;
  const RouterMetrics& metrics_;
  const bool include_worker_metrics_;
  const int64_t started_;  // Unix time.
};

}  // namespace sluice
