// TLS settings, for HTTP and gRPC alike.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "engine/base/flags.h"

namespace sluice {

// What the flags give: paths of PEM files, each of which may be empty.
struct TlsOptions {
  std::string certfile;
  std::string keyfile;  // Empty where certfile holds the key too.
  std::string ca_certs;
  std::string name;  // Clients only.
};

// One end's files, read and checked, in PEM.
struct Tls {
  bool enabled = false;
  std::string certificate_chain;  // Empty for a client that shows none.
  std::string private_key;
  // Who may sign the other end's certificate. If it is empty, a server asks for no certificate and
  // a client trusts the system's authorities.
  std::string authorities;
  // What a client wants the server's certificate to name. Empty for the host that it connects to.
  std::string name;
};

// --ssl-certfile, --ssl-keyfile and --ssl-ca-certs. `options` must outlive the flags.
Flags ServerTlsFlags(TlsOptions& options);

// The same and a name, after `prefix`: "--worker-ssl-" gives --worker-ssl-certfile.
Flags ClientTlsFlags(const std::string& prefix, TlsOptions& options);

// The result is enabled if any option is set. An error names the flag, the file and the remedy.
absl::StatusOr<Tls> LoadServerTls(const TlsOptions& options);
absl::StatusOr<Tls> LoadClientTls(const std::string& prefix, const TlsOptions& options);

// Empties this thread's queue, where an old error would be blamed on the next connection.
std::string TakeOpenSslError();

}  // namespace sluice
