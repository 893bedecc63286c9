#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/checked.h"
#include "base/unaligned.h"
#include "checkpoint/file_errors.h"

namespace nybble {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Reads little-endian fields in order. Reading past the end throws, naming `file`.
class Cursor {
 public:
  Cursor(std::span<const std::byte> bytes, std::string_view file, std::size_t position = 0)
      : bytes_(bytes), file_(file) {
    take(position);
  }

  std::string_view file() const { return file_; }
  std::size_t position() const { return position_; }
  std::span<const std::byte> rest() const { return bytes_.subspan(position_); }

  // `count` bytes from `start`, wherever the cursor is.
  std::span<const std::byte> extent(std::size_t start, std::size_t count) const {
    const std::size_t end = checked_add(start, count, file_);
    if (end > bytes_.size()) fail_as_short(file_, bytes_.size(), end);
    return bytes_.subspan(start, count);
  }

  std::span<const std::byte> take(std::size_t count) {
    const auto taken = extent(position_, count);
    position_ += count;
    return taken;
  }

  std::string_view text(std::size_t count) { return as_text(take(count)); }

  template <typename T>
  T number() {
    return load_unaligned<T>(take(sizeof(T)).data());
  }

 private:
  std::span<const std::byte> bytes_;
  std::string_view file_;
  std::size_t position_ = 0;
};

}  // namespace nybble
