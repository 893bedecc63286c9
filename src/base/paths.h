#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <system_error>
#include <vector>

// Replacements for the parts of std::filesystem that fall short. On Windows it knows neither links
// nor \\server\share.
namespace nybble {

std::filesystem::path absolute_path(const std::filesystem::path& path, std::error_code& error);

// Absolute, with links and ".." resolved as far as the path exists.
std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error);

// True also of a link to nothing, as an interrupted download leaves: that is an error to report.
bool is_present(const std::filesystem::path& path);

// Lists a folder, sorted. After an error, the list has the entries that were read before it.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder,
                                              std::error_code& error);

// Lists the entries whose names start with `prefix`. Empty if the folder cannot be read.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder,
                                              std::string_view prefix = "");

// Whether a folder joined with `name` stays inside that folder, on any system.
bool stays_inside(std::string_view name);

// The size of a regular file, following links.
std::optional<std::uint64_t> size_on_disk(const std::filesystem::path& path);

// Sets the time of the last write to now, if it can. Also for folders.
void touch(const std::filesystem::path& path);

}  // namespace nybble
