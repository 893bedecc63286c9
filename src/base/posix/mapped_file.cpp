#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/checked.h"
#include "base/error.h"
#include "base/watched_file.h"

namespace nybble {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path, int code) {
  fail(code == ENOENT ? ErrorKind::not_found : ErrorKind::io, "cannot read {}: {}", path.string(),
       std::generic_category().message(code));
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) : path_(path) {
  // O_NONBLOCK: opening a named pipe must not wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail_to_read(path, errno);
  struct stat status{};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(file);
    fail(ErrorKind::io, "cannot read {}: it is not a regular file", path.string());
  }
  size_ = static_cast<std::size_t>(status.st_size);
  void* address = size_ == 0 ? nullptr : mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file, 0);
  try {
    if (address == MAP_FAILED) fail_to_read(path, errno);
    data_ = static_cast<std::byte*>(address);
    watched_ = join_current_watch(*this, file);
  } catch (...) {
    if (data_ != nullptr) munmap(data_, size_);
    close(file);
    throw;
  }
  close(file);
  advise(bytes(), MADV_HUGEPAGE);
}

MappedFile::~MappedFile() {
  watched_.reset();
  if (data_ != nullptr) munmap(data_, size_);
}

void MappedFile::populate(std::span<const std::byte> part) const {
  advise(part, MADV_POPULATE_READ);
}

// Reading one byte may have mapped all of the huge page around it. Left behind by thousands of
// small tensors, such edges would add up to gigabytes.
void MappedFile::release(std::span<const std::byte> part) const {
  if (part.empty()) return;
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const auto offset = static_cast<std::size_t>(part.data() - data_);
  const std::size_t first = offset - offset % kHugePage;
  const std::size_t end = std::min(size_, round_up(offset + part.size(), kHugePage));
  advise(bytes().subspan(first, end - first), MADV_DONTNEED);
}

// Advice that the kernel declines changes speed or memory use, never the bytes.
void MappedFile::advise(std::span<const std::byte> part, int advice) const {
  if (part.empty()) return;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto offset = static_cast<std::size_t>(part.data() - data_);
  madvise(data_ + offset - offset % page, part.size() + offset % page, advice);
}

}  // namespace nybble
