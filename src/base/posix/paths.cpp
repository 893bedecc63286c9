#include "base/paths.h"

namespace nybble {

namespace fs = std::filesystem;

fs::path absolute_path(const fs::path& path, std::error_code& error) {
  return fs::absolute(path, error);
}

fs::path real_path(const fs::path& path, std::error_code& error) {
  const fs::path absolute = fs::absolute(path, error);
  return error ? absolute : fs::weakly_canonical(absolute, error);
}

std::optional<std::uint64_t> size_on_disk(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  return error ? std::nullopt : std::optional<std::uint64_t>(size);
}

void touch(const fs::path& path) {
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

}  // namespace nybble
