#pragma once

#include <filesystem>

namespace nybble::testing {

// A symbolic link, or on a system without them a copy, as in the hub's cache.
inline void link_or_copy(const std::filesystem::path& target, const std::filesystem::path& link) {
  std::error_code error;
  std::filesystem::create_symlink(target, link, error);
  if (error) std::filesystem::copy_file(link.parent_path() / target, link);
}

}  // namespace nybble::testing
