#include "base/mapped_file.h"

#include "base/error.h"
#include "base/watched_file.h"
#include "base/windows/win32.h"

namespace nybble {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path, std::error_code error) {
  fail(error == std::errc::no_such_file_or_directory ? ErrorKind::not_found : ErrorKind::io,
       "cannot read {}: {}", path.string(), error.message());
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) : path_(path) {
  std::error_code error;
  const win32::Handle file = win32::open(path, GENERIC_READ, error);
  if (error) fail_to_read(path, error);
  FILE_STANDARD_INFO info{};
  if (GetFileType(file.get()) != FILE_TYPE_DISK ||
      !GetFileInformationByHandleEx(file.get(), FileStandardInfo, &info, sizeof info) ||
      info.Directory) {
    fail(ErrorKind::io, "cannot read {}: it is not a regular file", path.string());
  }
  size_ = static_cast<std::size_t>(info.EndOfFile.QuadPart);
  if (size_ == 0) return;
  const win32::Handle mapping(CreateFileMappingW(file.get(), nullptr, PAGE_READONLY, 0, 0, nullptr),
                              CloseHandle);
  void* address = mapping ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, size_) : nullptr;
  if (address == nullptr) fail_to_read(path, win32::last_error());
  data_ = static_cast<std::byte*>(address);
  try {
    watched_ = join_current_watch(*this, file.get());
  } catch (...) {
    UnmapViewOfFile(data_);
    throw;
  }
}

MappedFile::~MappedFile() {
  watched_.reset();
  if (data_ != nullptr) UnmapViewOfFile(data_);
}

// Reads from the disk in large requests. The pages are still mapped as they are touched.
void MappedFile::populate(std::span<const std::byte> part) const {
  if (part.empty()) return;
  WIN32_MEMORY_RANGE_ENTRY range{data_ + (part.data() - data_), part.size()};
  PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
}

// Unlocking what was never locked takes it out of the working set.
void MappedFile::release(std::span<const std::byte> part) const {
  if (!part.empty()) VirtualUnlock(data_ + (part.data() - data_), part.size());
}

}  // namespace nybble
