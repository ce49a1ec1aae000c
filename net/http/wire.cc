#include "net/http/wire.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <cerrno>
#include <string>
#include <vector>

#include "engine/base/check.h"
#include "engine/base/log.h"

namespace sluice {
namespace {

// For TLS 1.2: forward secrecy and authenticated encryption, as all of TLS 1.3's have.
constexpr char kCiphers[] = "ECDHE+AESGCM:ECDHE+CHACHA20";
constexpr unsigned char kSessionContext[] = "sluice";

std::shared_ptr<BIO> Open(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free};
}

std::vector<std::shared_ptr<X509>> Certificates(const std::string& pem) {
  std::vector<std::shared_ptr<X509>> certificates;
  const std::shared_ptr<BIO> input = Open(pem);
  while (X509* certificate = PEM_read_bio_X509(input.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(certificate, X509_free);
  }
  ERR_clear_error();
  return certificates;
}

bool UseIdentity(const Tls& tls, SSL_CTX* context) {
  bool first = true;
  for (const auto& certificate : Certificates(tls.certificate_chain)) {
    const bool used = std::exchange(first, false)
                          ? SSL_CTX_use_certificate(context, certificate.get()) == 1
                          : SSL_CTX_add1_chain_cert(context, certificate.get()) == 1;
    if (!used) return false;
  }
  const std::shared_ptr<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(Open(tls.private_key).get(), nullptr, nullptr, nullptr),
      EVP_PKEY_free);
  return SSL_CTX_use_PrivateKey(context, key.get()) == 1;
}

void RequireClientCertificates(const std::string& authorities, SSL_CTX* context) {
  for (const auto& authority : Certificates(authorities)) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get());
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Without one, a client that resumes its session is refused.
  SSL_CTX_set_session_id_context(context, kSessionContext, sizeof(kSessionContext));
}

Wire::Result PlainResult(ssize_t bytes, Wire::Outcome if_busy) {
  if (bytes > 0) return {Wire::Outcome::kMoved, static_cast<size_t>(bytes)};
  return {bytes < 0 && (errno == EAGAIN || errno == EINTR) ? if_busy : Wire::Outcome::kClosed};
}

}  // namespace

absl::StatusOr<TlsContext> MakeTlsContext(const Tls& tls) {
  if (!tls.enabled) return nullptr;
  TlsContext shared(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* context = shared.get();
  SLUICE_CHECK(context != nullptr);
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);  // Tickets cost no memory.
  if (SSL_CTX_set_cipher_list(context, kCiphers) != 1 || !UseIdentity(tls, context)) {
    return InvalidArgument("--ssl-certfile cannot be used: ", TakeOpenSslError(), ".");
  }
  if (!tls.authorities.empty()) RequireClientCertificates(tls.authorities, context);
  return shared;
}

Wire::Wire(int socket, const TlsContext& context) : socket_(socket), tls_(nullptr, SSL_free) {
  if (context == nullptr) return;
  tls_.reset(SSL_new(context.get()));
  SLUICE_CHECK(tls_ != nullptr && SSL_set_fd(tls_.get(), socket) == 1);
  SSL_set_accept_state(tls_.get());
}

Wire::Result Wire::Read(std::span<char> buffer) {
  if (tls_ == nullptr) {
    return PlainResult(recv(socket_, buffer.data(), buffer.size(), 0), Outcome::kAwaitReadable);
  }
  size_t bytes = 0;
  ERR_clear_error();
  const int succeeded = SSL_read_ex(tls_.get(), buffer.data(), buffer.size(), &bytes);
  return TlsResult(succeeded, bytes);
}

Wire::Result Wire::Write(std::string_view bytes) {
  if (tls_ == nullptr) {
    return PlainResult(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL),
                       Outcome::kAwaitWritable);
  }
  size_t written = 0;
  ERR_clear_error();
  const int succeeded = SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &written);
  return TlsResult(succeeded, written);
}

void Wire::EndOutput() {
  if (tls_ != nullptr) SSL_shutdown(tls_.get());
  tls_.reset();
  shutdown(socket_, SHUT_WR);
}

Wire::Result Wire::TlsResult(int succeeded, size_t bytes) {
  if (succeeded == 1) return {Outcome::kMoved, bytes};
  const int error = SSL_get_error(tls_.get(), succeeded);
  if (error == SSL_ERROR_WANT_READ) return {Outcome::kAwaitReadable};
  if (error == SSL_ERROR_WANT_WRITE) return {Outcome::kAwaitWritable};
  if (error != SSL_ERROR_SSL) return {Outcome::kClosed};
  if (ERR_GET_REASON(ERR_peek_error()) == SSL_R_HTTP_REQUEST) {
    tls_.reset();
    return {Outcome::kNotTls};
  }
  LogDebug("TLS with an HTTP client failed: ", TakeOpenSslError());
  return {Outcome::kClosed};
}

}  // namespace sluice
