#include "base/text_file.h"

#include <array>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <system_error>

#include "base/error.h"
#include "base/utf16_mark.h"

namespace nybble {
namespace {

bool is_surrogate(char32_t code) { return code >= 0xD800 && code < 0xE000; }

std::string from_utf16(std::string_view bytes, bool big_endian, std::string_view source) {
  if (bytes.size() % 2 != 0) {
    fail(ErrorKind::bad_file, "{} ends inside a UTF-16 character; save it as UTF-8", source);
  }
  const auto unit = [&](std::size_t at) -> char32_t {
    if (at >= bytes.size()) return 0;
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  text.reserve(bytes.size() / 2);
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code >> 10 == 0xD800 >> 10 && unit(at + 2) >> 10 == 0xDC00 >> 10) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    } else if (is_surrogate(code)) {
      fail(ErrorKind::bad_file, "{} has invalid UTF-16 at byte {}; save it as UTF-8", source, at);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

std::size_t find_invalid_utf8(std::string_view text) {
  constexpr std::array<char32_t, 5> kSmallestOfLength = {0, 0, 0x80, 0x800, 0x10000};
  for (std::size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at]);
    if (lead < 0x80) {
      ++at;
      continue;
    }
    const std::size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (lead < 0xC0 || lead >= 0xF8 || text.size() - at < length) return at;
    char32_t code = lead & (0x7FU >> length);
    for (std::size_t i = 1; i < length; ++i) {
      const auto byte = static_cast<unsigned char>(text[at + i]);
      if ((byte & 0xC0) != 0x80) return at;
      code = code << 6 | (byte & 0x3FU);
    }
    if (code < kSmallestOfLength[length] || code > 0x10FFFF || is_surrogate(code)) return at;
    at += length;
  }
  return std::string_view::npos;
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int tail = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80U >> tail | code_point >> (6 * tail));
  for (int i = tail - 1; i >= 0; --i) {
    text += static_cast<char>(0x80 | (code_point >> (6 * i) & 0x3F));
  }
}

std::string decode_text(std::string_view bytes, std::string_view source) {
  if (const std::string_view mark = utf16_mark(bytes); !mark.empty()) {
    if (bytes.starts_with(mark)) bytes.remove_prefix(mark.size());
    return from_utf16(bytes, mark == kBigEndianMark, source);
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  if (const std::size_t at = find_invalid_utf8(bytes); at != std::string_view::npos) {
    fail(ErrorKind::bad_file, "{} is not UTF-8 text (byte {} is 0x{:02X}); save it as UTF-8",
         source, at, static_cast<unsigned char>(bytes[at]));
  }
  return std::string(bytes);
}

std::string read_bytes(const std::filesystem::path& path, std::size_t most, std::string_view kind) {
  const auto check = [&](std::uintmax_t size) {
    if (size <= most) return;
    fail(ErrorKind::bad_file, "{} is larger than the limit of {} MB for {}", path.string(),
         most >> 20, kind);
  };
  std::string bytes;
  std::error_code sizeless;  // as a pipe is
  if (const std::uintmax_t size = std::filesystem::file_size(path, sizeless); !sizeless) {
    check(size);
    bytes.reserve(size);
  }
  errno = 0;
  std::ifstream file(path, std::ios::binary);
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()) || file.gcount() > 0) {
    const auto count = static_cast<std::size_t>(file.gcount());
    check(bytes.size() + count);
    bytes.append(block.data(), count);
  }
  if (!file.eof()) {
    const int code = errno;
    std::error_code ignored;  // of a folder, Windows would say that permission is denied
    fail(code == ENOENT ? ErrorKind::not_found : ErrorKind::io, "cannot read {}: {}", path.string(),
         std::generic_category().message(std::filesystem::is_directory(path, ignored) ? EISDIR
                                                                                      : code));
  }
  return bytes;
}

std::string read_text_file(const std::filesystem::path& path) {
  return decode_text(read_bytes(path, kMaxTextFileBytes, "a text file"), path.string());
}

}  // namespace nybble
