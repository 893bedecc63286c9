#include "checkpoint/gguf/projector.h"

#include "base/error.h"

namespace nybble::gguf {

Projector read_projector(const File& file) {
  fail(ErrorKind::unsupported, "{}: GGUF tensors cannot be read yet", file.metadata.source());
}

}  // namespace nybble::gguf
