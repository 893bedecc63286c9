#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// How the commands read text for a model. All of it is plain_text().
namespace nybble::cli {

// Reads all of standard input. If its end is slow to come, says so on standard error, followed by
// `advice`.
std::string read_input_bytes(std::string_view advice = "");

std::string read_input_text();
std::string read_file_text(const std::filesystem::path& file);

// For a command that can do without standard input, and takes --no-stdin. Empty if that is a
// terminal, or holds only white space.
std::string read_piped_text();

// The plain text of an argument, which may have come from a file as "$(cat FILE)".
std::string argument_text(std::string_view word);

}  // namespace nybble::cli
