// An asynchronous HTTP/1.1 server. It knows nothing of routes or JSON.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "router/event_loop.h"

namespace sluice {

struct HttpRequest {
  std::string method;  // HEAD arrives as GET; the server leaves out the reply's body.
  std::string path;    // Without the query.
  std::string authorization;
  std::string body;
};

struct HttpResponse {
  int status = 200;
  // Written as given, so they must hold nothing that a client sent.
  std::vector<std::pair<std::string, std::string>> headers;
  std::string body;
};

// Answers one request: either Send, or StartStream, any number of Write, and End. No call waits for
// the client, and calls after it has gone do nothing. Send is thread-safe; the rest belong to the
// server's loop.
class HttpResponder {
 public:
  virtual ~HttpResponder() = default;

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

  // The answer to a request that is too large or is not HTTP.
  virtual HttpResponse Refusal(int status, std::string_view message) const = 0;
};

// Lives on a one-thread loop. Call Stop there and join the loop before destroying it.
class HttpServer {
 public:
  struct Options {
    std::string host;
    int port = 0;  // 0 takes a free one.
    std::chrono::milliseconds idle_timeout{};
  };

  static absl::StatusOr<std::unique_ptr<HttpServer>> Listen(const Options& options, EventLoop& loop,
                                                            HttpHandler& handler);

  virtual ~HttpServer() = default;

  virtual int port() const = 0;

  // Takes no more requests. Answers under way get a moment to leave; then all is closed.
  virtual void Stop() = 0;
};

}  // namespace sluice
