#include "net/acceptor.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <cerrno>
#include <cstring>
#include <list>
#include <utility>

#include "engine/base/limits.h"
#include "engine/base/log.h"

namespace sluice {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr uint64_t kSpareFiles = 1024;
constexpr int kAcceptsPerTurn = 64;
// The kernel would take megabytes, and then a slow reader would seem to take nothing for minutes.
constexpr int kUnsentInKernel = 128 << 10;
constexpr std::chrono::milliseconds kPauseWithoutFiles{100};
constexpr std::chrono::seconds kQuietAfterWarning{10};

// Linux reports a waiting connection's own errors through accept, and the next may be sound.
bool IsShortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
}

class AsioAcceptor : public Acceptor {
 public:
  AsioAcceptor(Options options, EventLoop& loop, Adopter adopt)
      : options_(std::move(options)), loop_(loop), adopt_(std::move(adopt)) {}

  // The first address must work. A name may also have some that this machine lacks.
  absl::Status Start() {
    error_code error;
    const auto found =
        tcp::resolver(loop_.context())
            .resolve(options_.host, std::to_string(options_.port), tcp::resolver::passive, error);
    for (const auto& entry : found) {
      const error_code result = Bind({entry.endpoint().address(), port_});
      if (!doors_.empty()) continue;
      error = result;
      break;
    }
    if (error) {
      const bool port_at_fault =
          error == asio::error::address_in_use || error == asio::error::access_denied;
      return absl::FailedPreconditionError(
          Message("cannot listen for ", options_.protocol, " on ", options_.host, ":",
                  options_.port, ": ", error.message(), ". Choose another with ",
                  port_at_fault ? options_.port_flag : options_.host_flag, "."));
    }
    for (Door& door : doors_) AwaitClients(door);
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void Close() override {
    for (Door& door : doors_) {
      error_code ignored;
      std::ignore = door.socket.close(ignored);
      door.pause.Cancel();
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Door {
    tcp::acceptor socket;
    Timer pause;
  };

  error_code Bind(const tcp::endpoint& endpoint) try {
    tcp::acceptor socket(loop_.context(), endpoint.protocol());
    socket.set_option(tcp::acceptor::reuse_address(true));
    if (endpoint.address().is_v6()) socket.set_option(asio::ip::v6_only(false));
    socket.bind(endpoint);
    socket.listen();
    socket.non_blocking(true);
    // Child processes, such as the workers of `sluice serve`, must not hold our sockets open.
    fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
    port_ = socket.local_endpoint().port();
    doors_.push_back({std::move(socket), Timer(loop_)});
    return {};
  } catch (const boost::system::system_error& error) {
    return error.code();
  }

  void AwaitClients(Door& door) {
    door.socket.async_wait(tcp::acceptor::wait_read, [this, &door](error_code) {
      if (!door.socket.is_open()) return;
      if (AcceptSome(door)) return AwaitClients(door);
      door.pause.Start(kPauseWithoutFiles, [this, &door] { AwaitClients(door); });
    });
  }

  // False where a retry would fail at once.
  bool AcceptSome(Door& door) {
    for (int i = 0; i < kAcceptsPerTurn; ++i) {
      const int socket =
          accept4(door.socket.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (socket < 0) {
        if (!IsShortage(errno)) return true;
        Warn(std::strerror(errno));
        return false;
      }
      const int on = 1;
      setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
      setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsentInKernel, sizeof(kUnsentInKernel));
      // A new file gets the lowest free number, so this counts the connections of all ports.
      const bool surplus = socket >= limit_;
      adopt_(socket, surplus);
      if (!surplus) continue;
      Warn(Message("the limit of ", limit_, " connections and other open files is reached"));
      break;  // So that it is answered before later ones push it out.
    }
    return true;
  }

  void Warn(const std::string& cause) {
    if (Clock::now() < quiet_until_) return;
    quiet_until_ = Clock::now() + kQuietAfterWarning;
    LogWarning("cannot take more ", options_.protocol, " connections: ", cause);
  }

  const Options options_;
  EventLoop& loop_;
  const Adopter adopt_;
  const int limit_ = ConnectionLimits::OfThisProcess().connections;
  uint16_t port_ = static_cast<uint16_t>(options_.port);
  std::list<Door> doors_;
  Clock::time_point quiet_until_;
};

}  // namespace

ConnectionLimits ConnectionLimits::For(uint64_t open_files) {
  const uint64_t spare = std::min(kSpareFiles, open_files / 4);
  return {.connections = static_cast<int>(std::min<uint64_t>(kMaxConnections, open_files - spare)),
          .surplus = static_cast<int>(spare / 4)};
}

ConnectionLimits ConnectionLimits::OfThisProcess() {
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &limit);
  return For(limit.rlim_cur);
}

absl::StatusOr<std::unique_ptr<Acceptor>> Acceptor::Listen(const Options& options, EventLoop& loop,
                                                           Adopter adopt) {
  auto acceptor = std::make_unique<AsioAcceptor>(options, loop, std::move(adopt));
  RETURN_IF_ERROR(acceptor->Start());
  return acceptor;
}

}  // namespace sluice
