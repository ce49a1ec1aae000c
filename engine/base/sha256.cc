#include "engine/base/sha256.h"

#include <openssl/sha.h>

#include "absl/strings/escaping.h"

namespace sluice {

Sha256Digest Sha256(std::string_view bytes) {
  Sha256Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return digest;
}

std::string Sha256Hex(std::string_view bytes) {
  const Sha256Digest digest = Sha256(bytes);
  return absl::BytesToHexString(std::string(digest.begin(), digest.end()));
}

}  // namespace sluice
