#pragma once

#include <string_view>

namespace nybble {

inline constexpr std::string_view kLittleEndianMark = "\xFF\xFE";
inline constexpr std::string_view kBigEndianMark = "\xFE\xFF";

// The byte order mark that UTF-16 bytes start with, or should have started with. Empty for any
// other encoding.
inline std::string_view utf16_mark(std::string_view bytes) {
  for (const std::string_view mark : {kLittleEndianMark, kBigEndianMark}) {
    if (bytes.starts_with(mark)) return mark;
  }
  // With no mark, UTF-16 shows by a zero in every other byte of its first two characters.
  if (bytes.size() < 4 || bytes.size() % 2 != 0) return {};
  const auto zeros_at = [&](int odd) { return bytes[odd] == 0 && bytes[odd + 2] == 0; };
  if (zeros_at(0) == zeros_at(1)) return {};
  return zeros_at(0) ? kBigEndianMark : kLittleEndianMark;
}

}  // namespace nybble
