// An asynchronous HTTP/1.1 server, with or without TLS. It knows nothing of routes or JSON.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "net/event_loop.h"
#include "net/http/message.h"
#include "proto/tls.h"

namespace sluice {

class RequestBudget;
class SlowReaders;

// Lives on a one-thread loop. Call Stop there and join the loop before destroying it.
class HttpServer {
 public:
  struct Options {
    std::string host;
    int port = 0;  // 0 takes a free one.
    std::chrono::milliseconds idle_timeout{};
    Tls tls;
    // An answer that starts later in a connection's life closes it. 0 is never.
    std::chrono::milliseconds max_connection_age{};
    SlowReaders* slow_readers = nullptr;  // If set, it watches every connection.
    RequestBudget* budget = nullptr;      // If set, each body needs room in it.
    // For errors to name.
    std::string host_flag = "--host";
    std::string port_flag = "--port";
  };

  static absl::StatusOr<std::unique_ptr<HttpServer>> Listen(const Options& options, EventLoop& loop,
                                                            HttpHandler& handler);

  virtual ~HttpServer() = default;

  virtual int port() const = 0;

  // From now on each answer closes its connection, so that its client looks for another server.
  virtual void EndKeepAlive() = 0;

  // Whether a request has arrived whose answer has not left in full.
  virtual bool answering() const = 0;

  // Takes no more requests. Answers under way get a moment to leave; then all is closed.
  virtual void Stop() = 0;
};

}  // namespace sluice
