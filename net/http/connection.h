// One client of an HttpServer.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "net/event_loop.h"
#include "net/http/message.h"
#include "net/http/wire.h"
#include "net/request_budget.h"
#include "net/slow_readers.h"

namespace sluice {

// Reads requests, hands them to the handler one at a time and sends the answers. Belongs to the
// server's loop.
class HttpConnection : public Backlog {
 public:
  // What a server's connections share. It outlives them.
  struct Environment {
    EventLoop& loop;
    HttpHandler& handler;
    TlsContext tls;
    RequestBudget* budget;  // May be null.
    int connection_limit;   // For refusals to name.
    std::chrono::milliseconds idle_timeout;
    Clock::duration max_age;  // An answer that starts later closes its connection.
    std::function<void(HttpConnection*)> on_close;
  };

  // Takes over `socket`. The first read is a later task of the loop. A `surplus` connection is
  // closed after one probe or refusal. Null if the system has no room for it.
  static std::shared_ptr<HttpConnection> Start(int socket, bool surplus,
                                               const Environment& environment);

  // Whether a request has arrived whose answer has not left in full.
  virtual bool answering() const = 0;

  // If the client has kept us waiting too long. Time that an answer takes is not its fault.
  virtual void EndIfLate(Clock::time_point now) = 0;

  virtual void CloseAfterAnswer() = 0;
};

}  // namespace sluice
