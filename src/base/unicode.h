#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// Reads and writes UTF-8, and reads UTF-16. Text inside Nybble is always UTF-8.
namespace nybble {

inline constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
inline constexpr std::string_view kLittleEndianMark = "\xFF\xFE";
inline constexpr std::string_view kBigEndianMark = "\xFE\xFF";

// The byte order mark that UTF-16 bytes start with, or should have started with. Empty for any
// other encoding.
std::string_view utf16_mark(std::string_view bytes);

// Converts UTF-8 or UTF-16, with or without a byte order mark, to UTF-8 without one. Line ends stay
// as they are. Throws for any other encoding, and names `source` in the error.
std::string decode_text(std::string_view bytes, std::string_view source);

// The offset of the first byte that is not part of a valid UTF-8 character, or npos.
std::size_t find_invalid_utf8(std::string_view text);

// False for a surrogate, and above U+10FFFF.
bool is_character(char32_t code_point);

// The character that two escapes such as \uD83D\uDE00 spell together. Unset if they are no pair.
std::optional<char32_t> surrogate_pair(char32_t high, char32_t low);

void append_utf8(std::string& text, char32_t code_point);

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

char32_t next_multibyte_character(std::string_view text, std::size_t& at);

// Returns the character at `at`, and moves `at` past it. An invalid byte reads as U+FFFD.
inline char32_t next_character(std::string_view text, std::size_t& at) {
  const auto byte = static_cast<unsigned char>(text[at]);
  if (byte >= 0x80) return next_multibyte_character(text, at);
  ++at;
  return byte;
}

// Returns the character that ends at `at`, and moves `at` to its start.
inline char32_t previous_character(std::string_view text, std::size_t& at) {
  --at;
  while (at > 0 && is_continuation(text[at])) --at;
  std::size_t end = at;
  return next_character(text, end);
}

}  // namespace nybble
