#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "net/http/message.h"

namespace sluice {

// Reads one HTTP/1.1 request as its bytes arrive, within the limits on its size.
class RequestReader {
 public:
  struct Fault {
    int status;
    std::string message;
  };

  // What the head says of the exchange.
  struct Terms {
    bool http11 = true;
    bool keep_alive = false;
    bool head_only = false;
    bool expects_continue = false;
  };

  RequestReader();
  ~RequestReader();

  // Each erases what it takes from `input`. Call the first until has_head() and the second until
  // done(), and neither after a fault.
  std::optional<Fault> ReadHead(std::string& input);
  std::optional<Fault> ReadBody(std::string& input);

  bool started() const;
  bool has_head() const;
  bool done() const;

  // Both are filled in with the head. After a fault the request has the headers that were read.
  const Terms& terms() const { return terms_; }
  HttpRequest& request() { return request_; }

 private:
  struct Parser;

  void TakeHead();

  const std::unique_ptr<Parser> parser_;
  size_t head_bytes_ = 0;
  size_t head_lines_ = 0;
  Terms terms_;
  HttpRequest request_;
};

}  // namespace sluice
