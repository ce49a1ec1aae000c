#pragma once

#include <memory>
#include <string_view>

#include "net/http/message.h"
#include "router/api_keys.h"
#include "router/pool/worker_pool.h"

namespace sluice {

// GET /workers, and POST /workers/WORKER/cordon or /uncordon. Belongs to the router's loop.
class AdminRoutes : public HttpHandler {
 public:
  AdminRoutes(WorkerPool& pool, const ApiKeys& keys) : pool_(pool), keys_(keys) {}

  void Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) override;
  HttpResponse Refusal(int status, std::string_view message) const override;

 private:
  HttpResponse Answer(const HttpRequest& request);
  HttpResponse ListWorkers() const;
  HttpResponse Cordon(std::string_view worker, bool cordoned);

  WorkerPool& pool_;
  const ApiKeys& keys_;
};

}  // namespace sluice
