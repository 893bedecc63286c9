#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "base/unicode.h"

// All text here is valid UTF-8.
namespace nybble::text {

// U+2581, which SentencePiece writes for a space.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

// Unicode's White_Space.
constexpr bool is_white_space(char32_t code) {
  return (code >= '\t' && code <= '\r') || code == ' ' || code == 0x85 || code == 0xA0 ||
         code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 ||
         code == 0x202F || code == 0x205F || code == 0x3000;
}

inline std::string_view trim_left(std::string_view text) {
  std::size_t begin = 0;
  for (std::size_t at = 0; at < text.size() && is_white_space(next_character(text, at));)
    begin = at;
  return text.substr(begin);
}

inline std::string_view trim_right(std::string_view text) {
  std::size_t end = text.size();
  for (std::size_t at = end; at > 0 && is_white_space(previous_character(text, at));) end = at;
  return text.substr(0, end);
}

// GPT-2's alphabet: a visible Latin-1 byte spells itself, and the other 68 take U+0100 onwards.
constexpr char32_t spell_byte(unsigned char byte) {
  if (byte <= 0x20) return 0x100U + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 0x121U + (byte - 0x7FU);
  return byte == 0xAD ? 0x143U : byte;
}

inline constexpr char32_t kByteAlphabetEnd = 0x144;

constexpr std::optional<unsigned char> spelled_byte(char32_t code) {
  const char32_t byte = code < 0x100   ? code
                        : code < 0x121 ? code - 0x100
                        : code < 0x143 ? code - 0x121 + 0x7F
                                       : 0xAD;
  if (spell_byte(static_cast<unsigned char>(byte)) != code) return std::nullopt;
  return static_cast<unsigned char>(byte);
}

}  // namespace nybble::text
