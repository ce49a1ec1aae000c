#include "net/http/http_server.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/base/status.h"
#include "net/acceptor.h"
#include "net/http/connection.h"

namespace sluice {
namespace {

constexpr std::chrono::milliseconds kSweepInterval{1000};
constexpr std::chrono::milliseconds kStopGrace{500};

class Listener : public HttpServer {
 public:
  Listener(Options options, TlsContext tls, EventLoop& loop, HttpHandler& handler)
      : options_(std::move(options)),
        environment_{loop,
                     handler,
                     std::move(tls),
                     options_.budget,
                     limits_.connections,
                     options_.idle_timeout,
                     options_.max_connection_age.count() > 0
                         ? options_.max_connection_age
                         : HttpConnection::Clock::duration::max(),
                     [this](HttpConnection* gone) { Forget(gone); }},
        timer_(loop) {}

  absl::Status Start() {
    const Acceptor::Options address = {options_.host, options_.port, "HTTP", options_.host_flag,
                                       options_.port_flag};
    ASSIGN_OR_RETURN(
        acceptor_, Acceptor::Listen(address, environment_.loop,
                                    [this](int socket, bool surplus) { Adopt(socket, surplus); }));
    Sweep();
    return absl::OkStatus();
  }

  int port() const override { return acceptor_->port(); }

  void EndKeepAlive() override { environment_.max_age = {}; }

  bool answering() const override {
    return std::ranges::any_of(connections_, &HttpConnection::answering);
  }

  void Stop() override {
    stopped_ = true;
    acceptor_->Close();
    timer_.Start(kStopGrace, [this] {
      for (const auto& connection : Snapshot()) connection->Cut();
    });
    for (const auto& connection : Snapshot()) connection->CloseAfterAnswer();
    if (connections_.empty()) timer_.Cancel();
  }

 private:
  void Adopt(int socket, bool surplus) {
    const auto connection = HttpConnection::Start(socket, surplus, environment_);
    if (connection == nullptr) return;
    connections_.insert(connection);
    if (options_.slow_readers != nullptr) options_.slow_readers->Watch(connection);
    if (surplus) surplus_.push_back(connection.get());
    // The oldest makes way, so that silent clients cannot keep a probe out.
    if (std::ssize(surplus_) > limits_.surplus) surplus_.front()->Cut();
  }

  void Forget(HttpConnection* connection) {
    std::erase(surplus_, connection);
    connections_.erase(connection);
    if (connections_.empty() && stopped_) timer_.Cancel();
  }

  // One timer for all connections, so that sending a token arms none.
  void Sweep() {
    const auto now = HttpConnection::Clock::now();
    for (const auto& connection : Snapshot()) connection->EndIfLate(now);
    timer_.Start(std::min(kSweepInterval, options_.idle_timeout), [this] { Sweep(); });
  }

  std::vector<std::shared_ptr<HttpConnection>> Snapshot() const {
    return {connections_.begin(), connections_.end()};
  }

  const Options options_;
  const ConnectionLimits limits_ = ConnectionLimits::OfThisProcess();
  HttpConnection::Environment environment_;
  std::unique_ptr<Acceptor> acceptor_;
  bool stopped_ = false;
  Timer timer_;
  absl::flat_hash_set<std::shared_ptr<HttpConnection>> connections_;
  std::deque<HttpConnection*> surplus_;  // Oldest first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Listen(const Options& options,
                                                               EventLoop& loop,
                                                               HttpHandler& handler) {
  ASSIGN_OR_RETURN(TlsContext tls, MakeTlsContext(options.tls));
  auto listener = std::make_unique<Listener>(options, std::move(tls), loop, handler);
  absl::Status status;
  loop.Call([&] { status = listener->Start(); });
  RETURN_IF_ERROR(status);
  return listener;
}

}  // namespace sluice
