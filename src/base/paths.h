#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <system_error>

// Where std::filesystem falls short on Windows, whose links and \\server\share it does not know.
namespace nybble {

std::filesystem::path absolute_path(const std::filesystem::path& path, std::error_code& error);

// Absolute, with links and ".." resolved as far as the path exists.
std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error);

// Of a regular file, through any link.
std::optional<std::uint64_t> size_on_disk(const std::filesystem::path& path);

// Sets the time of the last write to now, if it can. Also for folders.
void touch(const std::filesystem::path& path);

}  // namespace nybble
