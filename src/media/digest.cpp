#include "media/digest.h"

#include <openssl/evp.h>

#include "base/error.h"

namespace nybble::media {

Digest digest_of(std::string_view bytes) {
  Digest digest{};
  if (EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1) {
    fail(ErrorKind::internal, "OpenSSL cannot compute SHA-256");
  }
  return digest;
}

}  // namespace nybble::media
