#include "proto/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <memory>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/text_file.h"
#include "engine/base/usage_error.h"

namespace sluice {
namespace {

constexpr char kServerPrefix[] = "--ssl-";
constexpr uint64_t kMaxPemBytes = 16 << 20;

template <typename T, auto Free>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Free), Free>>;
using Bio = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;
using Certificates = std::vector<Certificate>;
using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;

// A file, and how errors name it.
struct PemFile {
  std::string label;
  std::string text;

  bool Holds(absl::string_view kind) const { return absl::StrContains(text, kind); }
  Bio Open() const { return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size()))); }
};

absl::StatusOr<PemFile> ReadPem(const std::string& flag, const std::string& path) {
  const absl::StatusOr<InputFile> file = InputFile::Open(ExpandHome(path));
  RETURN_IF_ERROR(WithContext(file.status(), flag));
  PemFile pem = {.label = flag + ": " + path};
  if (file->size() > kMaxPemBytes) return InvalidArgument(pem.label, " is too large to be PEM.");
  std::string bytes(file->size(), '\0');
  RETURN_IF_ERROR(WithContext(file->ReadAt(0, bytes.size(), bytes.data()), flag));
  // Joined files bring their byte order marks along, and OpenSSL would pass over what follows one.
  pem.text = absl::StrReplaceAll(DecodeText(std::move(bytes)).value_or(""), {{"\uFEFF", ""}});
  if (pem.Holds("-----BEGIN ")) return pem;
  return InvalidArgument(pem.label, " is not PEM: it has no line that starts with -----BEGIN. ",
                         "Convert DER or PKCS #12 with openssl, and save text as UTF-8.");
}

int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

absl::StatusOr<Certificates> ParseCertificates(const PemFile& file) {
  Certificates certificates;
  const Bio input = file.Open();
  while (X509* certificate = PEM_read_bio_X509(input.get(), nullptr, NoPassphrase, nullptr)) {
    certificates.emplace_back(certificate);
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const std::string reason = TakeOpenSslError();
  if (!at_end) return InvalidArgument(file.label, " holds a damaged certificate: ", reason, ".");
  if (!certificates.empty()) return certificates;
  return InvalidArgument(file.label, file.Holds("PRIVATE KEY-----")
                                         ? " holds a private key and no certificate. Are two flags "
                                           "swapped?"
                                         : " holds no certificate.");
}

absl::StatusOr<PrivateKey> ParsePrivateKey(const PemFile& file, const std::string& key_flag) {
  PrivateKey key(PEM_read_bio_PrivateKey(file.Open().get(), nullptr, NoPassphrase, nullptr));
  if (key != nullptr) return key;
  const std::string reason = TakeOpenSslError();
  if (file.Holds("BEGIN ENCRYPTED PRIVATE KEY") || file.Holds("4,ENCRYPTED")) {
    return InvalidArgument(file.label, " holds an encrypted key. Remove its passphrase with ",
                           "\"openssl pkey -in FILE -out PLAIN\".");
  }
  if (file.Holds("PRIVATE KEY-----")) {
    return InvalidArgument(file.label, " holds a damaged private key: ", reason, ".");
  }
  return InvalidArgument(file.label, " holds no private key. Give the key's file as ", key_flag,
                         ".");
}

// Whether OpenSSL would serve with them: it refuses weak keys and digests.
absl::Status CheckPair(const PemFile& certfile, X509& certificate, const PemFile& keyfile,
                       EVP_PKEY& key) {
  if (X509_check_private_key(&certificate, &key) != 1) {
    ERR_clear_error();
    return InvalidArgument(keyfile.label, " is not the key of the first certificate in ",
                           certfile.label, ". In a chain, your own certificate comes first.");
  }
  const Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_method()));
  if (SSL_CTX_use_certificate(context.get(), &certificate) != 1) {
    return InvalidArgument(certfile.label, " cannot be used: ", TakeOpenSslError(), ".");
  }
  if (X509_cmp_current_time(X509_get0_notAfter(&certificate)) < 0) {
    LogWarning(certfile.label, " has expired, so peers will refuse it");
  } else if (X509_cmp_current_time(X509_get0_notBefore(&certificate)) > 0) {
    LogWarning(certfile.label, " is not valid yet by this machine's clock");
  }
  return absl::OkStatus();
}

// What was parsed is written out again, so that gRPC and Asio see only what has been checked.
template <typename Write>
std::string ToPem(Write write) {
  const Bio output(BIO_new(BIO_s_mem()));
  write(output.get());
  char* bytes = nullptr;
  const size_t size = BIO_get_mem_data(output.get(), &bytes);
  return {bytes, size};
}

std::string CertificatesToPem(const Certificates& certificates) {
  return ToPem([&](BIO* output) {
    for (const Certificate& certificate : certificates) {
      PEM_write_bio_X509(output, certificate.get());
    }
  });
}

absl::Status LoadIdentity(const std::string& prefix, const TlsOptions& options, Tls& tls) {
  ASSIGN_OR_RETURN(const PemFile certfile, ReadPem(prefix + "certfile", options.certfile));
  ASSIGN_OR_RETURN(const Certificates chain, ParseCertificates(certfile));
  PemFile keyfile = certfile;
  if (!options.keyfile.empty()) {
    ASSIGN_OR_RETURN(keyfile, ReadPem(prefix + "keyfile", options.keyfile));
  }
  ASSIGN_OR_RETURN(const PrivateKey key, ParsePrivateKey(keyfile, prefix + "keyfile"));
  RETURN_IF_ERROR(CheckPair(certfile, *chain.front(), keyfile, *key));
  tls.certificate_chain = CertificatesToPem(chain);
  tls.private_key = ToPem([&](BIO* output) {
    PEM_write_bio_PrivateKey(output, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
  return absl::OkStatus();
}

// An empty path, as from an unset shell variable, must not turn TLS off.
Flag TlsFlag(std::string name, std::string& target, std::string help) {
  return {
      .name = std::move(name), .target = &target, .help = std::move(help), .refuse_empty = true};
}

}  // namespace

std::string TakeOpenSslError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason == nullptr ? "no reason given" : reason;
}

Flags ServerTlsFlags(TlsOptions& options) {
  return {TlsFlag("--ssl-certfile", options.certfile, "PEM certificate chain; turns TLS on"),
          TlsFlag("--ssl-keyfile", options.keyfile, "Its PEM private key, if in another file"),
          TlsFlag("--ssl-ca-certs", options.ca_certs,
                  "Admit only clients whose certificate one of these authorities signed")};
}

Flags ClientTlsFlags(const std::string& prefix, TlsOptions& options) {
  return {TlsFlag(prefix + "ca-certs", options.ca_certs,
                  "PEM authorities to trust in place of the system's"),
          TlsFlag(prefix + "certfile", options.certfile, "PEM certificate to show, for mutual TLS"),
          TlsFlag(prefix + "keyfile", options.keyfile, "Its PEM private key, if in another file"),
          TlsFlag(prefix + "name", options.name,
                  "The name that the other end's certificate must hold; by default its host")};
}

absl::StatusOr<Tls> LoadServerTls(const TlsOptions& options) {
  if (options.certfile.empty() && !options.ca_certs.empty()) {
    return UsageError("--ssl-ca-certs needs --ssl-certfile, the server's own certificate.");
  }
  return LoadClientTls(kServerPrefix, options);
}

absl::StatusOr<Tls> LoadClientTls(const std::string& prefix, const TlsOptions& options) {
  Tls tls = {.name = options.name};
  if (!options.certfile.empty()) {
    RETURN_IF_ERROR(LoadIdentity(prefix, options, tls));
  } else if (!options.keyfile.empty()) {
    return UsageError(prefix, "keyfile needs ", prefix, "certfile, the key's certificate.");
  }
  if (!options.ca_certs.empty()) {
    ASSIGN_OR_RETURN(const PemFile file, ReadPem(prefix + "ca-certs", options.ca_certs));
    ASSIGN_OR_RETURN(const Certificates authorities, ParseCertificates(file));
    tls.authorities = CertificatesToPem(authorities);
  }
  tls.enabled = !tls.certificate_chain.empty() || !tls.authorities.empty() || !tls.name.empty();
  return tls;
}

}  // namespace sluice
