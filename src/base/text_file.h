#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace nybble {

inline constexpr std::size_t kMaxTextFileBytes = std::size_t{256} << 20;

// The offset of the first byte that is not part of a valid UTF-8 character, or npos.
std::size_t find_invalid_utf8(std::string_view text);

void append_utf8(std::string& text, char32_t code_point);

// UTF-8 with no byte order mark, from UTF-8 or UTF-16 with or without one. Line ends stay as they
// are. `source` names the bytes in the error for any other encoding.
std::string decode_text(std::string_view bytes, std::string_view source);

// All of a file or a pipe. `kind`, such as "an image", is for the error if it has over `most`
// bytes.
std::string read_bytes(const std::filesystem::path& path, std::size_t most, std::string_view kind);

// decode_text() of a file or a pipe of at most kMaxTextFileBytes.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace nybble
