#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace nybble {

// A whole regular file, mapped read-only. It costs no memory until its bytes are read.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return {data_, size_}; }

  // Maps `part` now, which is several times cheaper than faulting it in page by page.
  void populate(std::span<const std::byte> part) const;

  // Takes `part` out of this process's resident memory. It stays readable.
  void release(std::span<const std::byte> part) const;

 private:
  void advise(std::span<const std::byte> part, int advice) const;

  std::filesystem::path path_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::shared_ptr<const void> watched_;  // from join_current_watch()
};

}  // namespace nybble
