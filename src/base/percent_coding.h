#pragma once

#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>

namespace nybble {

// Reads a URL's %XX escapes. A % that begins none stays as it is.
inline std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const char* digits = text.data() + at + 1;
    const bool escape = text[at] == '%' && at + 2 < text.size() &&
                        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += escape ? static_cast<char>(byte) : text[at];
    at += escape ? 2 : 0;
  }
  return decoded;
}

}  // namespace nybble
