#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/checked.h"
#include "base/unaligned.h"
#include "checkpoint/file_errors.h"

namespace nybble::torch {

// Reads little-endian fields in order. Reading past the end throws, naming `file`.
class Cursor {
 public:
  Cursor(std::span<const std::byte> bytes, std::string_view file, std::size_t position = 0)
      : bytes_(bytes), file_(file) {
    take(position);
  }

  std::string_view file() const { return file_; }
  std::span<const std::byte> rest() const { return bytes_.subspan(position_); }

  std::span<const std::byte> take(std::size_t count) {
    const std::size_t end = checked_add(position_, count, file_);
    if (end > bytes_.size()) fail_as_short(file_, bytes_.size(), end);
    position_ = end;
    return bytes_.subspan(end - count, count);
  }

  std::string_view text(std::size_t count) {
    return {reinterpret_cast<const char*>(take(count).data()), count};
  }

  template <typename T>
  T number() {
    return load_unaligned<T>(take(sizeof(T)).data());
  }

 private:
  std::span<const std::byte> bytes_;
  std::string_view file_;
  std::size_t position_ = 0;
};

}  // namespace nybble::torch
