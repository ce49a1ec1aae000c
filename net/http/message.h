// HTTP requests and answers, and the two sides that pass them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sluice {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  // The first of that name, which is in lower case. Empty if there is none.
  std::string_view Header(std::string_view name) const;

  std::string method;  // HEAD arrives as GET; the server leaves out the reply's body.
  std::string path;    // Without the query.
  HttpHeaders headers;
  std::string body;
  std::shared_ptr<void> body_share;  // Of the server's RequestBudget. Keep it with the body.
};

// For a part of a path: clients escape the slash in a name such as org/model.
std::string PercentDecode(std::string_view text);

struct HttpResponse {
  int status = 200;
  HttpHeaders headers;  // Written as given, so they must hold no unchecked text of a client.
  std::string body;
};

// Answers one request: either Send, or StartStream, any number of Write, and End. No call waits for
// the client, and calls after it has gone do nothing. Send is thread-safe; the rest belong to the
// server's loop.
class HttpResponder {
 public:
  virtual ~HttpResponder() = default;

  // For the answer, whichever it turns out to be. Written as given.
  virtual void AddHeader(std::string_view name, std::string_view value) = 0;

  virtual void Send(HttpResponse response) = 0;

  virtual void StartStream(const HttpResponse& start) = 0;
  virtual void Write(std::string_view bytes) = 0;
  virtual void End() = 0;

  // `callback` runs if the connection closes before the answer is complete.
  virtual void OnDisconnect(std::function<void()> callback) = 0;
};

// Called on the server's loop, so it must not block.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  virtual void Handle(HttpRequest request, std::shared_ptr<HttpResponder> responder) = 0;

  // The answer to a request that passes a limit or is not HTTP.
  virtual HttpResponse Refusal(int status, std::string_view message) const = 0;

  // For a request's answer, whichever it turns out to be. Before a Refusal the request has only the
  // headers that could be read.
  virtual HttpHeaders HeadersFor(const HttpRequest& /*request*/) const { return {}; }

  // Whether a request is answered even beyond the limit on connections. Its body is not yet read.
  virtual bool AnswersWhenFull(const HttpRequest& /*request*/) const { return true; }
};

}  // namespace sluice
