#include "net/http/connection.h"

#include <unistd.h>

#include <array>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/http/status.hpp>
#include <deque>
#include <optional>
#include <typeinfo>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/base/log.h"
#include "net/http/request_reader.h"

namespace sluice {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Descriptor = asio::posix::basic_stream_descriptor<asio::io_context::executor_type>;

constexpr std::chrono::seconds kLinger{5};
constexpr size_t kPieceBytes = 64 << 10;  // Of one read, and of the blocks that hold output.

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
  Connection(int socket, bool surplus, const Environment& environment)
      : environment_(environment),
        surplus_(surplus),
        socket_(environment.loop.context()),
        wire_(socket, environment.tls) {}

  // False if the loop cannot watch another socket.
  bool Own(int socket) {
    error_code error;
    std::ignore = socket_.assign(socket, error);
    return !error;
  }

  void AwaitRequest() {
    state_ = State::kReading;
    last_progress_ = Clock::now();
    terms_ = {};
    added_headers_.clear();
    reader_.emplace();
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
          if (!self->terms_.head_only) self->Queue(std::move(whole.body));
          self->FinishAnswer();
        });
  }

  void StartStream(const HttpResponse& start) override {
    if (!terms_.http11)
      terms_.keep_alive = false;  // HTTP/1.0 has no chunks: closing ends the body.
    QueueHead(start, terms_.http11 ? "Transfer-Encoding: chunked\r\n" : "");
    Write(start.body);
  }

  void Write(std::string_view bytes) override {
    if (output_.size() > kMaxUnsentBytes) return CutAtLimit(FormatBytes(kMaxUnsentBytes));
    if (bytes.empty()) return;
    const absl::string_view data(bytes.data(), bytes.size());
    Queue(terms_.http11 ? absl::StrCat(absl::Hex(data.size()), "\r\n", data, "\r\n")
                        : std::string(data));
  }

  void End() override {
    if (terms_.http11) Queue("0\r\n\r\n");
    FinishAnswer();
  }

  void OnDisconnect(std::function<void()> callback) override {
    if (state_ == State::kAnswering) on_disconnect_ = std::move(callback);
  }

  bool answering() const override {
    return state_ == State::kAnswering || state_ == State::kAnswered;
  }

  void EndIfLate(Clock::time_point now) override {
    if (state_ == State::kAnswering && output_.size() == 0) return;
    const std::chrono::milliseconds patience =
        state_ == State::kLingering || surplus_ ? kLinger : environment_.idle_timeout;
    const bool silent = now - last_progress_ > patience;
    if (state_ != State::kReading || !reader_->started()) {
      if (silent) Cut();
      return;
    }
    const std::chrono::seconds earned(reader_->request().body.size() / kMinBodyBytesPerSecond);
    if (!silent && now - request_start_ <= patience + earned) return;
    Refuse(408, Message("The request came too slowly. The limit is ",
                        std::chrono::duration<double>(patience).count(),
                        " s for a pause, and for the whole that much and 1 s for each ",
                        FormatBytes(kMinBodyBytesPerSecond), " of body."));
  }

  void CloseAfterAnswer() override {
    terms_.keep_alive = false;
    stopping_ = true;
    if (!answering()) Cut();
  }

  Unsent unsent() const override { return {output_.size(), last_progress_}; }

  void Cut() override {
    if (std::exchange(state_, State::kClosed) == State::kClosed) return;
    error_code ignored;
    std::ignore = socket_.close(ignored);
    output_ = {};
    reader_.reset();
    body_share_.reset();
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
      try {
        if (self->state_ != State::kClosed) ((*self).*step)();
      } catch (const std::exception& error) {
        self->Cut();
        LogError("dropped an HTTP connection after an exception: ", typeid(error).name());
      }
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
    if (state_ == State::kReading && size > 0) Parse();
    ReadLater(outcome == Wire::Outcome::kMoved ? Wire::Outcome::kAwaitReadable : outcome);
  }

  void Parse() {
    if (!reader_->has_head() && !ParseHead()) return;
    last_progress_ = Clock::now();
    if (const auto fault = reader_->ReadBody(input_)) return Refuse(fault->status, fault->message);
    if (const absl::Status room = ClaimRoomForBody(); !room.ok()) {
      return RefuseForNow(429, std::string(room.message()));
    }
    if (reader_->done()) Dispatch();
  }

  // Whether the body is to be read next.
  bool ParseHead() {
    if (!reader_->started()) request_start_ = Clock::now();
    const std::optional<RequestReader::Fault> fault = reader_->ReadHead(input_);
    if (reader_->started()) last_progress_ = Clock::now();
    terms_ = reader_->terms();
    if (fault) {
      Refuse(fault->status, fault->message);
    } else if (!reader_->has_head()) {
      return false;
    } else if (surplus_ && !environment_.handler.AnswersWhenFull(reader_->request())) {
      RefuseForNow(503, Message("The server has reached its limit of ",
                                environment_.connection_limit, " connections. Try again."));
    } else if (terms_.expects_continue) {
      Queue("HTTP/1.1 100 Continue\r\n\r\n");
    }
    return state_ == State::kReading;
  }

  absl::Status ClaimRoomForBody() {
    const size_t bytes = reader_->request().body.size();
    if (environment_.budget == nullptr || bytes == 0) return absl::OkStatus();
    if (body_share_ == nullptr) {
      body_share_ = std::make_shared<RequestBudget::Share>(*environment_.budget);
    }
    return body_share_->GrowTo(bytes);
  }

  void Dispatch() {
    input_.shrink_to_fit();
    environment_.handler.Handle(TakeRequest(), shared_from_this());
  }

  // Ends the reading. Gives the request as far as it has come, and adds the headers of its answer.
  HttpRequest TakeRequest() {
    state_ = State::kAnswering;
    HttpRequest request = std::move(reader_->request());
    request.body_share = std::move(body_share_);
    reader_.reset();
    for (const auto& [name, value] : environment_.handler.HeadersFor(request)) {
      AddHeader(name, value);
    }
    return request;
  }

  void RefuseForNow(int status, const std::string& message) {
    AddHeader("Retry-After", "1");
    Refuse(status, message);
  }

  void Refuse(int status, const std::string& message) {
    terms_.keep_alive = false;
    TakeRequest();
    Send(environment_.handler.Refusal(status, message));
  }

  void QueueHead(const HttpResponse& response, const std::string& framing_header) {
    if (surplus_ || Clock::now() - opened_ >= environment_.max_age) terms_.keep_alive = false;
    const auto reason = http::obsolete_reason(static_cast<http::status>(response.status));
    std::string head = absl::StrCat("HTTP/1.1 ", response.status, " ",
                                    absl::string_view(reason.data(), reason.size()), "\r\n");
    for (const auto& [name, value] : response.headers) {
      absl::StrAppend(&head, name, ": ", value, "\r\n");
    }
    absl::StrAppend(&head, added_headers_, framing_header,
                    "Connection: ", terms_.keep_alive ? "keep-alive" : "close", "\r\n\r\n");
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
    if (terms_.keep_alive) return AwaitRequest();
    wire_.EndOutput();
    if (stopping_) return Cut();
    state_ = State::kLingering;
    last_progress_ = Clock::now();
    input_.clear();
    ReadLater(Wire::Outcome::kAwaitReadable);
  }

  const Environment& environment_;
  const bool surplus_;
  Descriptor socket_;
  Wire wire_;
  const Clock::time_point opened_ = Clock::now();
  State state_ = State::kReading;
  Clock::time_point last_progress_;
  bool stopping_ = false;

  bool reading_ = false;  // A Read is due.
  std::string input_;
  std::optional<RequestReader> reader_;  // While a request is awaited or read.

  // Of the present request.
  Clock::time_point request_start_;
  RequestReader::Terms terms_;
  std::shared_ptr<RequestBudget::Share> body_share_;
  std::string added_headers_;
  std::function<void()> on_disconnect_;

  bool flushing_ = false;  // A Flush is due.
  Output output_;
};

}  // namespace

std::shared_ptr<HttpConnection> HttpConnection::Start(int socket, bool surplus,
                                                      const Environment& environment) {
  const auto connection = std::make_shared<Connection>(socket, surplus, environment);
  if (!connection->Own(socket)) {
    close(socket);
    return nullptr;
  }
  connection->AwaitRequest();
  return connection;
}

}  // namespace sluice
