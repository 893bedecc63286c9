#include "base/text_file.h"

#include <array>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <system_error>

#include "base/error.h"

namespace nybble {

std::string read_bytes(const std::filesystem::path& path, std::size_t most, std::string_view kind) {
  const auto check = [&](std::uintmax_t size) {
    if (size <= most) return;
    fail(ErrorKind::bad_file, "{} is larger than the limit of {} MB for {}", path.string(),
         most >> 20, kind);
  };
  std::string bytes;
  std::error_code sizeless;  // as a pipe is
  if (const std::uintmax_t size = std::filesystem::file_size(path, sizeless); !sizeless) {
    check(size);
    bytes.reserve(size);
  }
  errno = 0;
  std::ifstream file(path, std::ios::binary);
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()) || file.gcount() > 0) {
    const auto count = static_cast<std::size_t>(file.gcount());
    check(bytes.size() + count);
    bytes.append(block.data(), count);
  }
  if (!file.eof()) {
    const int code = errno;
    std::error_code ignored;  // of a folder, Windows would say that permission is denied
    fail(code == ENOENT ? ErrorKind::not_found : ErrorKind::io, "cannot read {}: {}", path.string(),
         std::generic_category().message(std::filesystem::is_directory(path, ignored) ? EISDIR
                                                                                      : code));
  }
  return bytes;
}

std::string read_text_file(const std::filesystem::path& path) {
  return decode_text(read_bytes(path, kMaxTextFileBytes, "a text file"), path.string());
}

}  // namespace nybble
