#include "base/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "base/checked.h"

namespace nybble {

Buffer::Buffer(std::size_t bytes) {
  if (bytes == 0) return;
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const std::size_t slack = bytes >= kHugePage ? kHugePage : 0;
  const std::size_t length = round_up(bytes, static_cast<std::size_t>(sysconf(_SC_PAGESIZE)));
  void* address = length < bytes || length + slack < length
                      ? MAP_FAILED
                      : mmap(nullptr, length + slack, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    fail(ErrorKind::out_of_memory, "the system refused {} MB of memory", bytes / 1000000);
  }
  data_ = static_cast<std::byte*>(address);
  size_ = bytes;
  if (slack == 0) return;

  // Trim the mapping so that it starts on a huge page.
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  const std::size_t head = round_up<std::uintptr_t>(start, kHugePage) - start;
  if (head > 0) munmap(data_, head);
  data_ += head;
  munmap(data_ + length, slack - head);
  madvise(data_, length, MADV_HUGEPAGE);
}

Buffer::~Buffer() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace nybble
