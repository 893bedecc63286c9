#include "base/buffer.h"

#include "base/error.h"
#include "base/windows/win32.h"

namespace nybble {

// Committed pages count against memory and the page file together, but are not resident until they
// are touched. Large pages would be resident at once, and need a privilege that users lack.
Buffer::Buffer(std::size_t bytes) {
  if (bytes == 0) return;
  void* address = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (address == nullptr) {
    fail(ErrorKind::out_of_memory, "the system refused {} MB of memory", bytes / 1000000);
  }
  data_ = static_cast<std::byte*>(address);
  size_ = bytes;
}

Buffer::~Buffer() {
  if (data_ != nullptr) VirtualFree(data_, 0, MEM_RELEASE);
}

}  // namespace nybble
