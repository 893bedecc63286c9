#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

// All text here is valid UTF-8.
namespace nybble::text {

// U+2581, which SentencePiece writes for a space.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

constexpr std::size_t count_characters(std::string_view text) {
  constexpr std::size_t kBlock = 128;  // fixed, and summed in a byte, so that -O2 vectorizes it
  std::size_t count = text.size();
  for (; text.size() >= kBlock; text.remove_prefix(kBlock)) {
    unsigned char within = 0;
    for (std::size_t i = 0; i < kBlock; ++i) within += is_continuation(text[i]) ? 1 : 0;
    count -= within;
  }
  for (const char byte : text) count -= is_continuation(byte) ? 1 : 0;
  return count;
}

// Returns the character at `at`, and moves `at` past it.
inline char32_t next_character(std::string_view text, std::size_t& at) {
  const auto lead = static_cast<unsigned char>(text[at++]);
  if (lead < 0x80) return lead;
  const int tail = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
  char32_t code = lead & (0x3FU >> tail);
  for (int i = 0; i < tail; ++i)
    code = code << 6 | (static_cast<unsigned char>(text[at++]) & 0x3FU);
  return code;
}

// Returns the character that ends at `at`, and moves `at` to its start.
inline char32_t previous_character(std::string_view text, std::size_t& at) {
  --at;
  while (is_continuation(text[at])) --at;
  std::size_t end = at;
  return next_character(text, end);
}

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
