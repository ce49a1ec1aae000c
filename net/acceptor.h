#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "net/event_loop.h"

namespace sluice {

// How a process divides its limit on open files.
struct ConnectionLimits {
  static ConnectionLimits For(uint64_t open_files);
  static ConnectionLimits OfThisProcess();

  // Of all its ports together. Its other open files count too.
  int connections = 0;
  // How many more an HTTP port may hold for a moment, to refuse them or to answer a probe. What is
  // left after those is for connections to workers.
  int surplus = 0;
};

// Takes TCP connections on every address of a host. Lives on a one-thread loop: call Close there
// and join the loop before destroying it.
class Acceptor {
 public:
  struct Options {
    std::string host;
    int port = 0;  // 0 takes a free one.
    // For errors to name.
    std::string protocol;
    std::string host_flag;
    std::string port_flag;
  };

  // Takes over a non-blocking socket. A `surplus` one is beyond the limit, and must not stay.
  using Adopter = std::function<void(int socket, bool surplus)>;

  // Call it on the loop.
  static absl::StatusOr<std::unique_ptr<Acceptor>> Listen(const Options& options, EventLoop& loop,
                                                          Adopter adopt);

  virtual ~Acceptor() = default;

  virtual int port() const = 0;

  virtual void Close() = 0;
};

}  // namespace sluice
