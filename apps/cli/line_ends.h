#pragma once

#include <cstddef>
#include <string>

namespace nybble::cli {

// With \n for each \r\n or lone \r, so that a text gives one result whichever system saved it.
inline std::string with_plain_line_ends(std::string text) {
  std::size_t kept = 0;
  bool after_return = false;
  for (const char byte : text) {
    if (byte != '\n' || !after_return) text[kept++] = byte == '\r' ? '\n' : byte;
    after_return = byte == '\r';
  }
  text.resize(kept);
  return text;
}

}  // namespace nybble::cli
