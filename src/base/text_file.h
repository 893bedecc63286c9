#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/unicode.h"

namespace nybble {

inline constexpr std::size_t kMaxTextFileBytes = std::size_t{256} << 20;

// Reads all of a file or a pipe. If it has over `most` bytes, the error calls it `kind`, such as
// "an image".
std::string read_bytes(const std::filesystem::path& path, std::size_t most, std::string_view kind);

// Reads a file or a pipe of at most kMaxTextFileBytes, and converts it with decode_text().
std::string read_text_file(const std::filesystem::path& path);

}  // namespace nybble
