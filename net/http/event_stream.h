#pragma once

#include <memory>
#include <string>
#include <utility>

#include "net/http/message.h"

namespace sluice {

// Server-sent events. The headers wait for the first one, so that until then the responder can
// still give another answer. Belongs to the server's loop.
class EventStream {
 public:
  explicit EventStream(std::shared_ptr<HttpResponder> responder)
      : responder_(std::move(responder)) {}

  bool started() const { return started_; }

  // `data` is one line.
  void Send(std::string data) {
    if (!std::exchange(started_, true)) {
      responder_->StartStream({.headers = {{"Content-Type", "text/event-stream; charset=utf-8"},
                                           {"Cache-Control", "no-cache"},
                                           {"X-Accel-Buffering", "no"}}});
    }
    responder_->Write(data.insert(0, "data: ").append("\n\n"));
  }

  // After at least one event.
  void End() { responder_->End(); }

 private:
  const std::shared_ptr<HttpResponder> responder_;
  bool started_ = false;
};

}  // namespace sluice
