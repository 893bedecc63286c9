// What only the `fuzz` preset links: libFuzzer's entry point, and a guard on mapped files.

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

#include "nybble/error.h"
#include "target.h"

namespace {

std::size_t to_end_of_page(std::size_t size) {
  const auto page = static_cast<std::size_t>(getpagesize());
  return (page - size % page) % page;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer and the linker chose these names
extern "C" {

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    nybble::fuzz::read_input({reinterpret_cast<const char*>(data), size});
  } catch (const nybble::Error& error) {
    nybble::fuzz::require(*error.what() != '\0', "a refusal says why");
  }
  return 0;
}

void* __real_mmap(void* address, std::size_t size, int protection, int flags, int file, off_t at);
int __real_munmap(void* address, std::size_t size);

// A read past the end of a mapped file gives zeros up to the end of the page. This lets ASan see
// it.
void* __wrap_mmap(void* address, std::size_t size, int protection, int flags, int file, off_t at) {
  void* mapped = __real_mmap(address, size, protection, flags, file, at);
  if (mapped != MAP_FAILED && file >= 0) {
    ASAN_POISON_MEMORY_REGION(static_cast<char*>(mapped) + size, to_end_of_page(size));
  }
  return mapped;
}

int __wrap_munmap(void* address, std::size_t size) {
  ASAN_UNPOISON_MEMORY_REGION(static_cast<char*>(address) + size, to_end_of_page(size));
  return __real_munmap(address, size);
}
}
// NOLINTEND(readability-identifier-naming)
