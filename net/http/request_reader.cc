#include "net/http/request_reader.h"

#include <algorithm>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <string_view>

#include "absl/strings/ascii.h"
#include "engine/base/files.h"
#include "engine/base/limits.h"
#include "engine/base/status.h"

namespace sluice {
namespace {

namespace http = boost::beast::http;
using boost::beast::iequals;
using boost::system::error_code;
using Fault = RequestReader::Fault;

constexpr std::string_view kLineEnd = "\r\n";

// A body's whole length is reserved only once this part of it has really come.
constexpr size_t kPartThatEarnsTrust = 8;

std::string ToString(boost::beast::string_view text) { return {text.data(), text.size()}; }

// A client that takes us for a proxy sends the whole URL.
std::string PathOf(std::string target) {
  target.erase(std::min(target.find('?'), target.size()));
  if (!target.starts_with("http://") && !target.starts_with("https://")) return target;
  const size_t path = target.find('/', target.find("//") + 2);
  return path == target.npos ? "/" : target.substr(path);
}

Fault FaultOf(error_code error) {
  if (error == http::error::body_limit) {
    return {413, "The request body is over the limit of " + FormatBytes(kMaxRequestBytes) + "."};
  }
  if (error == http::error::header_limit) {
    return {431, Message("The request headers are over the limit of ", FormatBytes(kMaxHeaderBytes),
                         " or ", kMaxHeaderLines, " lines.")};
  }
  return {400, "The request is not valid HTTP/1.1: " + error.message() + "."};
}

}  // namespace

// Beast's string_body would reserve whatever length a client merely announces.
struct RequestReader::Parser : http::request_parser<http::buffer_body> {};

RequestReader::RequestReader() : parser_(std::make_unique<Parser>()) {
  parser_->header_limit(kMaxHeaderBytes);
  parser_->body_limit(kMaxRequestBytes);
}

RequestReader::~RequestReader() = default;

// Beast's own limit is on each call, and forgets the lines that earlier ones took.
std::optional<Fault> RequestReader::ReadHead(std::string& input) {
  if (!started()) {  // Some clients send a blank line after a body.
    std::string_view rest = input;
    while (rest.starts_with(kLineEnd)) rest.remove_prefix(kLineEnd.size());
    input.erase(0, input.size() - rest.size());
    if (kLineEnd.starts_with(input)) return std::nullopt;
  }
  const size_t room = kMaxHeaderBytes - head_bytes_;
  error_code error;
  const size_t used = parser_->put(boost::asio::buffer(input, room), error);
  head_bytes_ += used;
  head_lines_ += std::ranges::count(std::string_view(input).substr(0, used), '\n');
  // The request's line and the blank one are no headers.
  if (head_lines_ > kMaxHeaderLines + 2 ||
      (error == http::error::need_more && input.size() >= room)) {
    error = http::error::header_limit;
  }
  input.erase(0, used);
  if (error == http::error::need_more) return std::nullopt;
  TakeHead();
  if (error) return FaultOf(error);
  // Beast would take such a request to have no body, and the body for the next request.
  const auto coding = parser_->get()[http::field::transfer_encoding];
  if (!coding.empty() && !iequals(coding, "chunked") && !iequals(coding, "identity")) {
    return Fault{400, "The only Transfer-Encoding that is supported is chunked."};
  }
  return std::nullopt;
}

// Beast has no limit on a chunk's size line or on trailers, and throws on a field of 64 KiB. So it
// never sees more than that at once.
std::optional<Fault> RequestReader::ReadBody(std::string& input) {
  std::string piece(input.size(), '\0');
  auto& space = parser_->get().body();
  space.data = piece.data();
  space.size = piece.size();
  error_code error;
  size_t used = 0;
  while (!error && used < input.size() && !done()) {
    used += parser_->put(boost::asio::buffer(boost::asio::buffer(input) + used, kMaxHeaderBytes),
                         error);
  }
  input.erase(0, used);
  piece.resize(piece.size() - space.size);

  std::string& body = request_.body;
  const size_t length = parser_->content_length().value_or(0);
  if (body.size() + piece.size() >= length / kPartThatEarnsTrust && body.capacity() < length) {
    body.reserve(length);
  }
  body += piece;

  if (error == http::error::need_more) {
    if (input.size() < kMaxHeaderBytes) return std::nullopt;
    error = http::error::header_limit;
  }
  return error ? std::optional(FaultOf(error)) : std::nullopt;
}

bool RequestReader::started() const { return parser_->got_some(); }

bool RequestReader::has_head() const { return parser_->is_header_done(); }

bool RequestReader::done() const { return parser_->is_done(); }

// Now, since Beast will put any trailers among the headers.
void RequestReader::TakeHead() {
  const auto& message = parser_->get();
  terms_ = {.http11 = message.version() >= 11,
            .keep_alive = message.keep_alive(),
            .head_only = message.method() == http::verb::head};
  terms_.expects_continue = terms_.http11 && iequals(message[http::field::expect], "100-continue");
  request_.method = terms_.head_only ? "GET" : ToString(message.method_string());
  request_.path = PathOf(ToString(message.target()));
  for (const auto& field : message) {
    request_.headers.emplace_back(absl::AsciiStrToLower(ToString(field.name_string())),
                                  ToString(field.value()));
  }
}

}  // namespace sluice
