#include "net/http/connection.h"

#include <array>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <deque>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "engine/base/files.h"
#include "engine/base/limits.h"

namespace sluice {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Descriptor = asio::posix::basic_stream_descriptor<asio::io_context::executor_type>;

constexpr std::chrono::seconds kLinger{5};
constexpr size_t kPieceBytes = 64 << 10;  // Of one read, and of the blocks that hold output.

std::string ToString(boost::beast::string_view text) { return {text.data(), text.size()}; }

// Bytes that wait to be sent, in blocks that are freed as they leave.
class Output {
 public:
  size_t size() const { return size_; }
  std::string_view front() const { return std::string_view(blocks_.front()).substr(sent_); }

  void Append(std::string bytes) {
    size_ += bytes.size();
    if (!blocks_.empty() && blocks_.back().size() + bytes.size() <= kPieceBytes) {
      blocks_.back() += bytes;
    } else if (!bytes.empty()) {
      blocks_.push_back(std::move(bytes));
    }
  }

  // Of front().
  void Consume(size_t bytes) {
    size_ -= bytes;
    sent_ += bytes;
    if (sent_ < blocks_.front().size()) return;
    blocks_.pop_front();
    sent_ = 0;
  }

 private:
  std::deque<std::string> blocks_;
  size_t sent_ = 0;
  size_t size_ = 0;
};

// It waits for input at all times, also while a request is being answered: that is how a disconnect
// is noticed at once.
class Connection : public HttpConnection,
                   public HttpResponder,
                   public std::enable_shared_from_this<Connection> {
 public:
  Connection(int socket, const Environment& environment)
      : environment_(environment),
        socket_(environment.loop.context(), socket),
        wire_(socket, environment.tls) {}

  void AwaitRequest() {
    state_ = State::kReading;
    last_progress_ = Clock::now();
    head_only_ = false;
    added_headers_.clear();
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxRequestBytes);
    Parse();
    ReadLater(Wire::Outcome::kAwaitReadable);
  }

  void AddHeader(std::string_view name, std::string_view value) override {
    added_headers_.append(name).append(": ").append(value).append("\r\n");
  }

  void Send(HttpResponse response) override {
    asio::dispatch(
        socket_.get_executor(), [self = shared_from_this(), whole = std::move(response)]() mutable {
          self->QueueHead(whole, absl::StrCat("Content-Length: ", whole.body.size(), "\r\n"));
          if (!self->head_only_) self->Queue(std::move(whole.body));
          self->FinishAnswer();
        });
  }

  void StartStream(const HttpResponse& start) override {
    if (!http11_) keep_alive_ = false;  // HTTP/1.0 has no chunks: closing ends the body.
    QueueHead(start, http11_ ? "Transfer-Encoding: chunked\r\n" : "");
    Write(start.body);
  }

  void Write(std::string_view bytes) override {
    if (output_.size() > kMaxUnsentBytes) return Cut();
    if (bytes.empty()) return;
    const absl::string_view data(bytes.data(), bytes.size());
    Queue(http11_ ? absl::StrCat(absl::Hex(data.size()), "\r\n", data, "\r\n") : std::string(data));
  }

  void End() override {
    if (http11_) Queue("0\r\n\r\n");
    FinishAnswer();
  }

  void OnDisconnect(std::function<void()> callback) override {
    if (state_ == State::kAnswering) on_disconnect_ = std::move(callback);
  }

  bool answering() const override {
    return state_ == State::kAnswering || state_ == State::kAnswered;
  }

  bool TimedOut(Clock::time_point now) const override {
    if (state_ == State::kAnswering && output_.size() == 0) return false;
    return now - last_progress_ >
           (state_ == State::kLingering ? kLinger : environment_.idle_timeout);
  }

  void CloseAfterAnswer() override {
    keep_alive_ = false;
    stopping_ = true;
    if (!answering()) Cut();
  }

  Unsent unsent() const override { return {output_.size(), last_progress_}; }

  void Cut() override {
    if (std::exchange(state_, State::kClosed) == State::kClosed) return;
    error_code ignored;
    std::ignore = socket_.close(ignored);
    output_ = {};
    if (const auto callback = std::exchange(on_disconnect_, nullptr)) callback();
    environment_.on_close(this);
  }

 private:
  enum class State {
    kReading,    // A request is awaited or partly read.
    kAnswering,  // The handler has it.
    kAnswered,   // The answer's last bytes are being sent.
    kLingering,  // Input is dropped, since closing on unread input would discard our answer.
    kClosed,
  };

  // Runs `step` as a task of its own, once the socket is as `after` wants it.
  void Later(Wire::Outcome after, void (Connection::*step)()) {
    auto task = [self = shared_from_this(), step](error_code /*error*/ = {}) {
      if (self->state_ != State::kClosed) ((*self).*step)();
    };
    if (after == Wire::Outcome::kAwaitReadable) {
      socket_.async_wait(Descriptor::wait_read, std::move(task));
    } else if (after == Wire::Outcome::kAwaitWritable) {
      socket_.async_wait(Descriptor::wait_write, std::move(task));
    } else {
      asio::post(socket_.get_executor(), std::move(task));
    }
  }

  // Requests that are sent ahead wait in input_, and beyond its limit in the kernel.
  void ReadLater(Wire::Outcome after) {
    if (state_ == State::kClosed || input_.size() > kMaxHeaderBytes) return;
    if (!std::exchange(reading_, true)) Later(after, &Connection::Read);
  }

  // A read is larger than a TLS record, so OpenSSL holds nothing that the socket would not show.
  void Read() {
    reading_ = false;
    std::array<char, kPieceBytes> buffer;
    const auto [outcome, size] = wire_.Read(buffer);
    if (outcome == Wire::Outcome::kClosed) return Cut();
    if (outcome == Wire::Outcome::kNotTls) {
      return Refuse(400, "This port speaks TLS. Use https:// in the URL.");
    }
    if (state_ != State::kLingering) input_.append(buffer.data(), size);
    if (state_ == State::kReading && size > 0) {
      last_progress_ = Clock::now();
      Parse();
    }
    ReadLater(outcome == Wire::Outcome::kMoved ? Wire::Outcome::kAwaitReadable : outcome);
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
      Queue("HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  void Dispatch() {
    state_ = State::kAnswering;
    input_.shrink_to_fit();
    environment_.handler.Handle(TakeRequest(), shared_from_this());
  }

  // Gives the request as far as it has been read, and adds the headers of its answer.
  HttpRequest TakeRequest() {
    auto message = parser_->release();
    const std::string target = ToString(message.target());
    HttpRequest request = {.method = head_only_ ? "GET" : ToString(message.method_string()),
                           .path = target.substr(0, target.find('?')),
                           .body = std::move(message.body())};
    for (const auto& field : message) {
      request.headers.emplace_back(absl::AsciiStrToLower(ToString(field.name_string())),
                                   ToString(field.value()));
    }
    for (const auto& [name, value] : environment_.handler.HeadersFor(request)) {
      AddHeader(name, value);
    }
    return request;
  }

  void Refuse(error_code error) {
    if (error == http::error::body_limit) {
      Refuse(413, "The request body is over the limit of " + FormatBytes(kMaxRequestBytes) + ".");
    } else if (error == http::error::header_limit) {
      Refuse(431,
             "The request headers are over the limit of " + FormatBytes(kMaxHeaderBytes) + ".");
    } else {
      Refuse(400, "The request is not valid HTTP/1.1: " + error.message() + ".");
    }
  }

  void Refuse(int status, const std::string& message) {
    state_ = State::kAnswering;
    keep_alive_ = false;
    TakeRequest();
    Send(environment_.handler.Refusal(status, message));
  }

  void QueueHead(const HttpResponse& response, const std::string& framing_header) {
    if (Clock::now() - opened_ >= environment_.max_age) keep_alive_ = false;
    const auto reason = http::obsolete_reason(static_cast<http::status>(response.status));
    std::string head = absl::StrCat("HTTP/1.1 ", response.status, " ", ToString(reason), "\r\n");
    for (const auto& [name, value] : response.headers) {
      absl::StrAppend(&head, name, ": ", value, "\r\n");
    }
    absl::StrAppend(&head, added_headers_, framing_header,
                    "Connection: ", keep_alive_ ? "keep-alive" : "close", "\r\n\r\n");
    Queue(std::move(head));
  }

  void Queue(std::string bytes) {
    if (state_ == State::kClosed) return;
    if (output_.size() == 0) last_progress_ = Clock::now();
    output_.Append(std::move(bytes));
    FlushLater();
  }

  void FinishAnswer() {
    if (state_ == State::kClosed) return;
    state_ = State::kAnswered;
    on_disconnect_ = nullptr;
    FlushLater();
  }

  // So that all that one task of the loop queues leaves in one write.
  void FlushLater() {
    if (!std::exchange(flushing_, true)) Later(Wire::Outcome::kMoved, &Connection::Flush);
  }

  void Flush() {
    if (output_.size() > 0) {
      const auto [outcome, size] = wire_.Write(output_.front());
      if (outcome == Wire::Outcome::kClosed) return Cut();
      output_.Consume(size);
      if (output_.size() > 0) {
        if (size > 0) last_progress_ = Clock::now();
        return Later(outcome, &Connection::Flush);
      }
    }
    flushing_ = false;
    if (state_ == State::kAnswered) OnAnswerSent();
  }

  void OnAnswerSent() {
    if (keep_alive_) return AwaitRequest();
    wire_.EndOutput();
    if (stopping_) return Cut();
    state_ = State::kLingering;
    last_progress_ = Clock::now();
    input_.clear();
    ReadLater(Wire::Outcome::kAwaitReadable);
  }

  const Environment& environment_;
  Descriptor socket_;
  Wire wire_;
  const Clock::time_point opened_ = Clock::now();
  State state_ = State::kReading;
  Clock::time_point last_progress_;
  bool stopping_ = false;

  bool reading_ = false;  // A Read is due.
  std::string input_;
  std::optional<http::request_parser<http::string_body>> parser_;

  // Of the present request.
  bool http11_ = true;
  bool keep_alive_ = false;
  bool head_only_ = false;
  std::string added_headers_;
  std::function<void()> on_disconnect_;

  bool flushing_ = false;  // A Flush is due.
  Output output_;
};

}  // namespace

std::shared_ptr<HttpConnection> HttpConnection::Start(int socket, const Environment& environment) {
  const auto connection = std::make_shared<Connection>(socket, environment);
  connection->AwaitRequest();
  return connection;
}

}  // namespace sluice
