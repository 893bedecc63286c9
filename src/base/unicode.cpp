#include "base/unicode.h"

#include <utf8proc.h>

#include <array>
#include <bit>
#include <cstring>
#include <locale>
#include <utility>

#include "base/error.h"

namespace nybble {
namespace {

// Gives the size in bytes of the character at `at`, or a negative number if it is invalid.
utf8proc_ssize_t read_character(std::string_view text, std::size_t at, utf8proc_int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data() + at),
                          static_cast<utf8proc_ssize_t>(text.size() - at), &code);
}

// Stops at the first unit that is invalid. Gives the text, and how many units it took.
std::pair<std::string, std::size_t> to_utf8(std::u16string_view units) {
  std::string text(3 * units.size(), '\0');
  auto* const start = reinterpret_cast<char8_t*>(text.data());
  std::mbstate_t state{};
  const char16_t* read = nullptr;
  char8_t* written = nullptr;
  std::use_facet<std::codecvt<char16_t, char8_t, std::mbstate_t>>(std::locale::classic())
      .out(state, units.data(), units.data() + units.size(), read, start, start + text.size(),
           written);
  text.resize(static_cast<std::size_t>(written - start));
  return {std::move(text), static_cast<std::size_t>(read - units.data())};
}

std::string from_utf16(std::string bytes, std::endian order, std::string_view source) {
  if (bytes.size() % 2 != 0) {
    fail(ErrorKind::bad_file, "{} ends inside a UTF-16 character; save it as UTF-8", source);
  }
  if (order != std::endian::native) {
    for (std::size_t at = 0; at < bytes.size(); at += 2) std::swap(bytes[at], bytes[at + 1]);
  }
  std::u16string units(bytes.size() / 2, u'\0');
  std::memcpy(units.data(), bytes.data(), bytes.size());

  auto [text, converted] = to_utf8(units);
  if (converted != units.size()) {
    fail(ErrorKind::bad_file, "{} has invalid UTF-16 at byte {}; save it as UTF-8", source,
         2 * converted);
  }
  return std::move(text);
}

}  // namespace

std::string_view utf16_mark(std::string_view bytes) {
  for (const std::string_view mark : {kLittleEndianMark, kBigEndianMark}) {
    if (bytes.starts_with(mark)) return mark;
  }
  // With no mark, UTF-16 shows by a zero in every other byte of its first two characters.
  if (bytes.size() < 4 || bytes.size() % 2 != 0) return {};
  const auto zeros_at = [&](int odd) { return bytes[odd] == 0 && bytes[odd + 2] == 0; };
  if (zeros_at(0) == zeros_at(1)) return {};
  return zeros_at(0) ? kBigEndianMark : kLittleEndianMark;
}

std::string decode_text(std::string_view bytes, std::string_view source) {
  if (const std::string_view mark = utf16_mark(bytes); !mark.empty()) {
    if (bytes.starts_with(mark)) bytes.remove_prefix(mark.size());
    const std::endian order = mark == kBigEndianMark ? std::endian::big : std::endian::little;
    return from_utf16(std::string(bytes), order, source);
  }
  if (bytes.starts_with(kUtf8Mark)) bytes.remove_prefix(kUtf8Mark.size());
  if (const std::size_t at = find_invalid_utf8(bytes); at != std::string_view::npos) {
    fail(ErrorKind::bad_file, "{} is not UTF-8 text (byte {} is 0x{:02X}); save it as UTF-8",
         source, at, static_cast<unsigned char>(bytes[at]));
  }
  return std::string(bytes);
}

std::size_t find_invalid_utf8(std::string_view text) {
  utf8proc_int32_t code = 0;
  for (std::size_t at = 0; at < text.size();) {
    const bool is_ascii = static_cast<unsigned char>(text[at]) < 0x80;
    const utf8proc_ssize_t size = is_ascii ? 1 : read_character(text, at, code);
    if (size < 0) return at;
    at += static_cast<std::size_t>(size);
  }
  return std::string_view::npos;
}

bool is_character(char32_t code_point) {
  return utf8proc_codepoint_valid(static_cast<utf8proc_int32_t>(code_point));
}

std::optional<char32_t> surrogate_pair(char32_t high, char32_t low) {
  if (is_character(high)) return std::nullopt;
  const auto [text, converted] =
      to_utf8(std::u16string{static_cast<char16_t>(high), static_cast<char16_t>(low)});
  if (converted != 2) return std::nullopt;
  std::size_t at = 0;
  return next_character(text, at);
}

void append_utf8(std::string& text, char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<std::size_t>(size));
}

char32_t next_multibyte_character(std::string_view text, std::size_t& at) {
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size = read_character(text, at, code);
  at += size < 0 ? 1 : static_cast<std::size_t>(size);
  return size < 0 ? U'\uFFFD' : static_cast<char32_t>(code);
}

}  // namespace nybble
