#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace nybble {

inline constexpr std::string_view kBase64Digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// Empty if `text` is not base64. Padding is optional.
inline std::optional<std::string> decode_base64(std::string_view text) {
  std::string bytes;
  std::uint32_t held = 0;
  int held_bits = 0;
  for (const char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    const std::size_t digit = kBase64Digits.find(letter);
    if (digit == std::string_view::npos) return std::nullopt;
    held = held << 6 | static_cast<std::uint32_t>(digit);
    held_bits += 6;
    if (held_bits < 8) continue;
    held_bits -= 8;
    bytes += static_cast<char>(held >> held_bits);
  }
  if (held_bits == 6) return std::nullopt;
  return bytes;
}

inline std::string encode_base64(std::span<const std::byte> bytes) {
  std::string text;
  std::uint32_t held = 0;
  int held_bits = 0;
  for (const std::byte byte : bytes) {
    held = held << 8 | std::to_integer<std::uint32_t>(byte);
    held_bits += 8;
    for (; held_bits >= 6; held_bits -= 6) text += kBase64Digits[held >> (held_bits - 6) & 63];
  }
  if (held_bits > 0) text += kBase64Digits[held << (6 - held_bits) & 63];
  text.append((4 - text.size() % 4) % 4, '=');
  return text;
}

}  // namespace nybble
