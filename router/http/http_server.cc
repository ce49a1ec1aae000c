#include "router/http/http_server.h"

#include <fcntl.h>

#include <array>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "router/limits.h"

namespace sluice {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kSweepInterval{1000};
constexpr std::chrono::milliseconds kStopGrace{500};
constexpr std::chrono::seconds kLinger{5};

std::string ToString(boost::beast::string_view text) { return {text.data(), text.size()}; }

// Child processes, such as the workers of `sluice serve`, must not hold our sockets open.
void CloseOnExec(int descriptor) { fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

// One client. A read is pending at all times, also while a request is being answered: that is how
// a disconnect is noticed at once.
class Connection : public HttpResponder, public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, HttpHandler& handler, std::chrono::milliseconds idle_timeout,
             std::function<void(Connection*)> on_close)
      : socket_(std::move(socket)),
        handler_(handler),
        idle_timeout_(idle_timeout),
        on_close_(std::move(on_close)) {}

  void Start() {
    error_code ignored;
    std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
    CloseOnExec(socket_.native_handle());
    AwaitRequest();
  }

  void Send(HttpResponse response) override {
    asio::dispatch(
        socket_.get_executor(), [self = shared_from_this(), response = std::move(response)] {
          self->QueueHead(response, absl::StrCat("Content-Length: ", response.body.size(), "\r\n"));
          if (!self->head_only_) self->queued_ += response.body;
          self->FinishAnswer();
        });
  }

  void StartStream(const HttpResponse& start) override {
    if (!http11_) keep_alive_ = false;  // HTTP/1.0 has no chunks: closing ends the body.
    QueueHead(start, http11_ ? "Transfer-Encoding: chunked\r\n" : "");
    Write(start.body);
  }

  void Write(std::string_view bytes) override {
    if (state_ == State::kClosed) return;
    if (queued_.size() > kMaxUnsentBytes) return Close();
    const bool chunk = http11_ && !bytes.empty();
    if (chunk) absl::StrAppend(&queued_, absl::Hex(bytes.size()), "\r\n");
    queued_ += bytes;
    if (chunk) queued_ += "\r\n";
    Flush();
  }

  void End() override {
    if (http11_) queued_ += "0\r\n\r\n";
    FinishAnswer();
  }

  void OnDisconnect(std::function<void()> callback) override {
    if (state_ == State::kAnswering) on_disconnect_ = std::move(callback);
  }

  // Whether the client has kept us waiting too long. Time that an answer takes is not its fault.
  bool TimedOut(Clock::time_point now) const {
    if (state_ == State::kAnswering && sending_.empty()) return false;
    return now - last_progress_ > (state_ == State::kLingering ? kLinger : idle_timeout_);
  }

  void CloseAfterAnswer() {
    keep_alive_ = false;
    stopping_ = true;
    if (state_ == State::kReading || state_ == State::kLingering) Close();
  }

  void Close() {
    if (std::exchange(state_, State::kClosed) == State::kClosed) return;
    error_code ignored;
    std::ignore = socket_.close(ignored);
    if (const auto callback = std::exchange(on_disconnect_, nullptr)) callback();
    on_close_(this);
  }

 private:
  enum class State {
    kReading,    // A request is awaited or partly read.
    kAnswering,  // The handler has it.
    kAnswered,   // The answer's last bytes are being sent.
    kLingering,  // Input is dropped, since closing on unread input would discard our answer.
    kClosed,
  };

  void AwaitRequest() {
    state_ = State::kReading;
    last_progress_ = Clock::now();
    head_only_ = false;
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxRequestBytes);
    Parse();
    Read();
  }

  // Requests that are sent ahead wait in input_, and beyond its limit in the kernel.
  void Read() {
    if (reading_ || state_ == State::kClosed || input_.size() > kMaxHeaderBytes) return;
    reading_ = true;
    socket_.async_read_some(
        asio::buffer(read_buffer_),
        [self = shared_from_this()](error_code error, size_t size) { self->OnRead(error, size); });
  }

  void OnRead(error_code error, size_t size) {
    reading_ = false;
    if (error) return Close();
    if (state_ != State::kLingering) input_.append(read_buffer_.data(), size);
    if (state_ == State::kReading) {
      last_progress_ = Clock::now();
      Parse();
    }
    Read();
  }

  void Parse() {
    error_code error;
    size_t used = 0;
    while (!error && used < input_.size() && !parser_->is_done()) {
      const bool had_header = parser_->is_header_done();
      used += parser_->put(asio::buffer(input_) + used, error);
      if (!error && !had_header && parser_->is_header_done()) OnHeader();
    }
    input_.erase(0, used);
    if (error == http::error::need_more) {
      if (input_.size() <= kMaxHeaderBytes) return;
      error = http::error::header_limit;
    }
    if (error) return Refuse(error);
    if (parser_->is_done()) Dispatch();
  }

  void OnHeader() {
    const auto& message = parser_->get();
    http11_ = message.version() >= 11;
    keep_alive_ = message.keep_alive();
    head_only_ = message.method() == http::verb::head;
    if (http11_ && boost::beast::iequals(message[http::field::expect], "100-continue")) {
      queued_ += "HTTP/1.1 100 Continue\r\n\r\n";
      Flush();
    }
  }

  void Dispatch() {
    state_ = State::kAnswering;
    auto message = parser_->release();
    const std::string target = ToString(message.target());
    handler_.Handle({.method = head_only_ ? "GET" : ToString(message.method_string()),
                     .path = target.substr(0, target.find('?')),
                     .authorization = ToString(message[http::field::authorization]),
                     .body = std::move(message.body())},
                    shared_from_this());
  }

  void Refuse(error_code error) {
    state_ = State::kAnswering;
    keep_alive_ = false;
    if (error == http::error::body_limit) {
      Send(handler_.Refusal(
          413, "The request body is over the limit of " + FormatBytes(kMaxRequestBytes) + "."));
    } else if (error == http::error::header_limit) {
      Send(handler_.Refusal(
          431, "The request headers are over the limit of " + FormatBytes(kMaxHeaderBytes) + "."));
    } else {
      Send(handler_.Refusal(400, "The request is not valid HTTP/1.1: " + error.message() + "."));
    }
  }

  void QueueHead(const HttpResponse& response, const std::string& framing_header) {
    const auto reason = http::obsolete_reason(static_cast<http::status>(response.status));
    absl::StrAppend(&queued_, "HTTP/1.1 ", response.status, " ", ToString(reason), "\r\n");
    for (const auto& [name, value] : response.headers) {
      absl::StrAppend(&queued_, name, ": ", value, "\r\n");
    }
    absl::StrAppend(&queued_, framing_header, "Connection: ", keep_alive_ ? "keep-alive" : "close",
                    "\r\n\r\n");
  }

  void FinishAnswer() {
    if (state_ == State::kClosed) return;
    state_ = State::kAnswered;
    on_disconnect_ = nullptr;
    Flush();
  }

  // Sends what is queued. What arrives meanwhile leaves together in the next write.
  void Flush() {
    if (!sending_.empty() || state_ == State::kClosed) return;
    if (queued_.empty()) {
      if (state_ == State::kAnswered) OnAnswerSent();
      return;
    }
    sending_ = std::exchange(queued_, {});
    SendFrom(0);
  }

  void SendFrom(size_t offset) {
    last_progress_ = Clock::now();
    socket_.async_write_some(asio::buffer(sending_) + offset,
                             [self = shared_from_this(), offset](error_code error, size_t size) {
                               self->OnSent(error, offset + size);
                             });
  }

  void OnSent(error_code error, size_t offset) {
    if (error) return Close();
    if (offset < sending_.size()) return SendFrom(offset);
    std::string().swap(sending_);
    Flush();
  }

  void OnAnswerSent() {
    if (keep_alive_) return AwaitRequest();
    if (stopping_) return Close();
    state_ = State::kLingering;
    input_.clear();
    error_code ignored;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    Read();
  }

  tcp::socket socket_;
  HttpHandler& handler_;
  const std::chrono::milliseconds idle_timeout_;
  const std::function<void(Connection*)> on_close_;
  State state_ = State::kReading;
  Clock::time_point last_progress_;
  bool stopping_ = false;

  bool reading_ = false;
  std::array<char, 16 << 10> read_buffer_;
  std::string input_;
  std::optional<http::request_parser<http::string_body>> parser_;

  // Of the present request.
  bool http11_ = true;
  bool keep_alive_ = false;
  bool head_only_ = false;
  std::function<void()> on_disconnect_;

  std::string sending_;  // Not empty while a write is pending.
  std::string queued_;
};

class Listener : public HttpServer {
 public:
  Listener(Options options, EventLoop& loop, HttpHandler& handler)
      : options_(std::move(options)), handler_(handler), acceptor_(loop.context()), timer_(loop) {}

  absl::Status Start() {
    try {
      tcp::resolver resolver(acceptor_.get_executor());
      const auto found =
          resolver.resolve(options_.host, std::to_string(options_.port), tcp::resolver::passive);
      acceptor_ = tcp::acceptor(acceptor_.get_executor(), found.begin()->endpoint());
      port_ = acceptor_.local_endpoint().port();
    } catch (const boost::system::system_error& error) {
      const bool port_at_fault =
          error.code() == asio::error::address_in_use || error.code() == asio::error::access_denied;
      return absl::FailedPreconditionError(Message(
          "cannot listen for HTTP on ", options_.host, ":", options_.port, ": ",
          error.code().message(), ". Choose another with ", port_at_fault ? "--port." : "--host."));
    }
    CloseOnExec(acceptor_.native_handle());
    Sweep();
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void Stop() override {
    error_code ignored;
    std::ignore = acceptor_.close(ignored);
    timer_.Start(kStopGrace, [this] {
      for (const auto& connection : Snapshot()) connection->Close();
    });
    for (const auto& connection : Snapshot()) connection->CloseAfterAnswer();
    if (connections_.empty()) timer_.Cancel();
  }

 private:
  void Accept() {
    accepting_ = true;
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      accepting_ = false;
      if (!acceptor_.is_open()) return;
      // Out of descriptors, a retry would fail at once; the next sweep accepts again.
      if (error) return LogWarning("cannot accept an HTTP connection: ", error.message());
      const auto connection = std::make_shared<Connection>(
          std::move(socket), handler_, options_.idle_timeout, [this](auto* gone) { Forget(gone); });
      connections_.insert(connection);
      connection->Start();
      Accept();
    });
  }

  void Forget(Connection* connection) {
    connections_.erase(connection);
    if (connections_.empty() && !acceptor_.is_open()) timer_.Cancel();
  }

  // One timer for all connections, so that sending a token arms none.
  void Sweep() {
    const Clock::time_point now = Clock::now();
    for (const auto& connection : Snapshot()) {
      if (connection->TimedOut(now)) connection->Close();
    }
    if (!accepting_) Accept();
    timer_.Start(std::min(kSweepInterval, options_.idle_timeout), [this] { Sweep(); });
  }

  std::vector<std::shared_ptr<Connection>> Snapshot() const {
    return {connections_.begin(), connections_.end()};
  }

  const Options options_;
  HttpHandler& handler_;
  tcp::acceptor acceptor_;
  int port_ = 0;
  bool accepting_ = false;
  Timer timer_;
  absl::flat_hash_set<std::shared_ptr<Connection>> connections_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Listen(const Options& options,
                                                               EventLoop& loop,
                                                               HttpHandler& handler) {
  auto listener = std::make_unique<Listener>(options, loop, handler);
  absl::Status status;
  loop.Call([&] { status = listener->Start(); });
  RETURN_IF_ERROR(status);
  return listener;
}

}  // namespace sluice
