#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "net/http/message.h"
#include "router/api_keys.h"
#include "router/generation/service.h"
#include "router/metrics.h"
#include "router/pool/worker_pool.h"

namespace sluice {

// The router's HTTP routes. Belongs to the router's loop.
class Routes : public HttpHandler {
 public:
  Routes(Service& service, const WorkerPool& pool, const RouterMetrics& metrics,
         const ApiKeys& keys, bool include_worker_metrics);

  // From now on /health says that the router is shutting down.
  void FailHealth() { leaving_ = true; }

  void Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) override;
  HttpResponse Refusal(int status, std::string_view message) const override;
  bool AnswersWhenFull(const HttpRequest& request) const override;

 private:
  struct Exchange {
    HttpRequest request;
    RequestContext context;
    std::shared_ptr<HttpResponder> responder;
  };

  using JsonTask = std::function<absl::StatusOr<std::string>(const HttpRequest&)>;
  using BodyParser = std::function<absl::StatusOr<GenerationRequest>(std::string_view body)>;

  void Chat(Exchange& exchange);
  void Complete(Exchange& exchange);
  void CompleteAsLlamaCpp(Exchange& exchange);
  void Tokenize(Exchange& exchange);
  void Detokenize(Exchange& exchange);
  void ApplyTemplate(Exchange& exchange);
  void Props(Exchange& exchange);
  void Version(Exchange& exchange);
  void Models(Exchange& exchange);
  void OneModel(Exchange& exchange);
  void Health(Exchange& exchange);
  void Liveness(Exchange& exchange);
  void Metrics(Exchange& exchange);

  void Generate(Endpoint endpoint, Exchange& exchange, std::shared_ptr<ReplySink> sink,
                BodyParser parse);

  // Checks the API key and answers with the JSON that `task` makes, on a text thread.
  void AnswerOffLoop(Exchange& exchange, JsonTask task);

  Service& service_;
  const WorkerPool& pool_;
  const RouterMetrics& metrics_;
  const ApiKeys& keys_;
  const bool include_worker_metrics_;
  const int64_t started_;  // Unix time.
  bool leaving_ = false;
};

}  // namespace sluice
