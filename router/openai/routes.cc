#include "router/openai/routes.h"

#include <algorithm>
#include <ctime>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "router/excerpt.h"
#include "router/exposition.h"
#include "router/llama_cpp/completion_reply.h"
#include "router/llama_cpp/completion_request.h"
#include "router/llama_cpp/text_routes.h"
#include "router/openai/errors.h"
#include "router/openai/http_sink.h"
#include "router/openai/json_writer.h"
#include "router/openai/requests.h"
#include "router/openai/text_routes.h"
#include "router/request_context.h"

namespace sluice {
namespace {

constexpr std::string_view kOneModelPrefix = "/v1/models/";

constexpr std::string_view kProbes[] = {"/health", "/livez", "/metrics", "/ping", "/v1/health"};

// Routes of OpenAI, vLLM and llama.cpp that we lack, by their path after any /v1.
constexpr std::pair<std::string_view, std::string_view> kAbsentRoutes[] = {
    {"/embedding", "Sluice generates text, and serves no embeddings."},
    {"/rerank", "Sluice generates text, and serves no ranking models."},
    {"/responses", "Sluice has no Responses API: have the client use /v1/chat/completions."},
    {"/messages", "Sluice has no Messages API: have the client use /v1/chat/completions."},
    {"/infill", "Put the model's fill-in-the-middle tokens into a prompt for /completion."},
    {"/slots", "Sluice has no slots; /metrics shows its load."},
};

std::string_view AdviceOnUnknown(std::string_view path) {
  if (path.starts_with("/v1/")) path.remove_prefix(3);
  for (const auto& [start, advice] : kAbsentRoutes) {
    if (path.starts_with(start)) return advice;
  }
  return "Chats go to /v1/chat/completions and raw prompts to /v1/completions; an OpenAI client's "
         "base URL ends in /v1.";
}

void WriteModel(const Catalog::Listing& model, int64_t created, JsonWriter& json) {
  json.BeginObject().Key("id").String(model.name).Key("object").String("model");
  json.Key("created").Int(created).Key("owned_by").String("sluice");
  json.Key("max_model_len").Int(model.max_model_len).EndObject();
}

HttpResponse MetricsResponse(std::string text) {
  return {200, {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}, std::move(text)};
}

}  // namespace

Routes::Routes(Service& service, const WorkerPool& pool, const RouterMetrics& metrics,
               const ApiKeys& keys, bool include_worker_metrics)
    : service_(service),
      pool_(pool),
      metrics_(metrics),
      keys_(keys),
      include_worker_metrics_(include_worker_metrics),
      started_(std::time(nullptr)) {}

void Routes::Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) {
  struct Route {
    std::string_view method;
    std::string_view path;  // One that ends in a slash is a prefix.
    void (Routes::*handle)(Exchange&);
  };
  static constexpr Route kRoutes[] = {
      {"POST", "/v1/chat/completions", &Routes::Chat},
      {"POST", "/v1/completions", &Routes::Complete},
      {"GET", "/v1/models", &Routes::Models},
      {"GET", kOneModelPrefix, &Routes::OneModel},
      {"POST", "/tokenize", &Routes::Tokenize},
      {"POST", "/detokenize", &Routes::Detokenize},
      {"GET", "/health", &Routes::Health},
      {"GET", "/livez", &Routes::Liveness},
      {"GET", "/metrics", &Routes::Metrics},
      // vLLM's.
      {"GET", "/version", &Routes::Version},
      {"GET", "/ping", &Routes::Health},
      {"POST", "/ping", &Routes::Health},
      // llama.cpp's.
      {"POST", "/completion", &Routes::CompleteAsLlamaCpp},
      {"POST", "/completions", &Routes::CompleteAsLlamaCpp},
      {"POST", "/chat/completions", &Routes::Chat},
      {"POST", "/apply-template", &Routes::ApplyTemplate},
      {"GET", "/props", &Routes::Props},
      {"GET", "/models", &Routes::Models},
      {"GET", "/v1/health", &Routes::Health},
  };
  RequestContext context =
      MakeRequestContext(request.Header("x-request-id"), request.Header("traceparent"));
  responder->AddHeader("X-Request-Id", context.id);
  if (request.path.size() > 1 && request.path.ends_with('/')) request.path.pop_back();
  std::string allowed;
  for (const auto& [method, path, handle] : kRoutes) {
    if (path.ends_with('/') ? !request.path.starts_with(path) : request.path != path) continue;
    if (request.method != method) {
      allowed.append(allowed.empty() ? "" : ", ").append(method);
      continue;
    }
    Exchange exchange = {std::move(request), std::move(context), std::move(responder)};
    return (this->*handle)(exchange);
  }
  if (!allowed.empty()) return responder->Send(WrongMethodResponse(request, allowed));
  responder->Send(Refusal(404, Message("There is no route ", Excerpt(request.path), ". ",
                                       AdviceOnUnknown(request.path))));
}

HttpResponse Routes::Refusal(int status, std::string_view message) const {
  return ErrorResponse(status, message);
}

bool Routes::AnswersWhenFull(const HttpRequest& request) const {
  return std::ranges::count(kProbes, request.path) > 0;
}

void Routes::Chat(Exchange& exchange) {
  const auto sink = std::make_shared<HttpSink>(Endpoint::kChat, exchange.responder);
  Generate(Endpoint::kChat, exchange, sink, [sink](std::string_view body) {
    return ParseChatRequest(body, sink->stream_options());
  });
}

void Routes::Complete(Exchange& exchange) {
  const auto sink = std::make_shared<HttpSink>(Endpoint::kCompletion, exchange.responder);
  Generate(Endpoint::kCompletion, exchange, sink, [sink](std::string_view body) {
    return ParseCompletionRequest(body, sink->stream_options());
  });
}

void Routes::CompleteAsLlamaCpp(Exchange& exchange) {
  const auto sink = std::make_shared<llama_cpp::CompletionSink>(exchange.responder);
  Generate(Endpoint::kCompletion, exchange, sink, [this, sink](std::string_view body) {
    return llama_cpp::ParseCompletion(body, service_.catalog(), sink->settings());
  });
}

void Routes::Tokenize(Exchange& exchange) {
  AnswerOffLoop(exchange, [this](const HttpRequest& posted) {
    return TokenizeJson(posted.body, service_.validator());
  });
}

void Routes::Detokenize(Exchange& exchange) {
  AnswerOffLoop(exchange, [this](const HttpRequest& posted) {
    return DetokenizeJson(posted.body, service_.validator());
  });
}

void Routes::ApplyTemplate(Exchange& exchange) {
  AnswerOffLoop(exchange, [this](const HttpRequest& posted) {
    return llama_cpp::ApplyTemplateJson(posted.body, service_.validator());
  });
}

void Routes::Props(Exchange& exchange) {
  AnswerOffLoop(exchange, [this](const HttpRequest&) {
    return llama_cpp::PropsJson(service_.catalog(), "sluice " SLUICE_VERSION);
  });
}

void Routes::Version(Exchange& exchange) {
  exchange.responder->Send(JsonResponse(200, R"({"version":")" SLUICE_VERSION R"("})"));
}

void Routes::Models(Exchange& exchange) {
  AnswerOffLoop(exchange, [this](const HttpRequest&) {
    JsonWriter json;
    json.BeginObject().Key("object").String("list").Key("data").BeginArray();
    for (const auto& model : service_.catalog().List()) WriteModel(model, started_, json);
    return json.EndArray().EndObject().Take();
  });
}

void Routes::OneModel(Exchange& exchange) {
  AnswerOffLoop(exchange, [this](const HttpRequest& got) -> absl::StatusOr<std::string> {
    const std::string name = PercentDecode(got.path.substr(kOneModelPrefix.size()));
    ASSIGN_OR_RETURN(const auto model, service_.catalog().Find(name));
    JsonWriter json;
    WriteModel({name, model->max_model_len}, started_, json);
    return json.Take();
  });
}

void Routes::Health(Exchange& exchange) {
  if (leaving_) return exchange.responder->Send(Refusal(503, "The server is shutting down."));
  if (!pool_.ready()) return exchange.responder->Send(Refusal(503, "No worker is ready."));
  Liveness(exchange);
}

void Routes::Liveness(Exchange& exchange) {
  exchange.responder->Send(JsonResponse(200, R"({"status":"ok"})"));
}

void Routes::Metrics(Exchange& exchange) {
  const std::shared_ptr<HttpResponder>& responder = exchange.responder;
  std::string own = metrics_.Render(pool_.View());
  if (!include_worker_metrics_) return responder->Send(MetricsResponse(std::move(own)));
  pool_.CollectMetrics([responder, own = std::move(own)](const std::vector<std::string>& texts) {
    responder->Send(MetricsResponse(own + MergeExpositions(texts)));
  });
}

// A refusal goes through the service too, which counts and logs it.
void Routes::Generate(Endpoint endpoint, Exchange& exchange, std::shared_ptr<ReplySink> sink,
                      BodyParser parse) {
  auto& [request, context, responder] = exchange;
  absl::Status admitted = keys_.Authorize(request.Header("authorization"));
  const auto deadline = DeadlineAfter(request.Header("x-request-timeout"));
  admitted.Update(deadline.status());
  if (deadline.ok()) context.deadline = *deadline;
  auto admit_and_parse = [parse = std::move(parse), admitted, share = std::move(request.body_share),
                          body = std::move(request.body)]() -> absl::StatusOr<GenerationRequest> {
    RETURN_IF_ERROR(admitted);
    return parse(body);
  };
  responder->OnDisconnect(service_.Generate(Protocol::kHttp, endpoint, std::move(admit_and_parse),
                                            std::move(sink), std::move(context)));
}

void Routes::AnswerOffLoop(Exchange& exchange, JsonTask task) {
  const absl::Status admitted = keys_.Authorize(exchange.request.Header("authorization"));
  if (!admitted.ok()) return exchange.responder->Send(ErrorResponse(admitted));
  service_.RunOnTextThread(
      [request = std::move(exchange.request), responder = exchange.responder,
       task = std::move(task)] {
        ASSIGN_OR_RETURN(std::string json, task(request));
        responder->Send(JsonResponse(200, std::move(json)));
        return absl::OkStatus();
      },
      [responder = exchange.responder](const absl::Status& status) {
        responder->Send(ErrorResponse(status));
      });
}

}  // namespace sluice
