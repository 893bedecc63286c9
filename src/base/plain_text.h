#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// Text for a model to read, made the same whichever system or editor saved it.
namespace nybble {

// Turns each \r\n or lone \r into \n. Removes a byte order mark from the start of every line, since
// each of several joined files may bring one.
std::string without_file_marks(std::string_view text);

// Throws, naming `source`, if the text has a NUL: it is binary, or in an encoding such as UTF-32.
void refuse_nul(std::string_view text, std::string_view source);

// decode_text(), and then both of the above.
std::string plain_text(std::string_view bytes, std::string_view source);

// Cuts a stream of UTF-8 or UTF-16 into lines. It gives each line without waiting for the next.
class LineReader {
 public:
  // `read` waits for some bytes, and gives their count: 0 at the end. `source` is for errors.
  LineReader(std::function<std::size_t(std::span<char>)> read, std::string source);

  // The next line, without its line end or a byte order mark; unset after the last. UTF-16 is
  // converted. Other bytes are not checked, so that the caller can refuse one line and go on.
  std::optional<std::string> next();

 private:
  bool holds(std::size_t bytes);
  void find_encoding();

  std::function<std::size_t(std::span<char>)> read_;
  std::string source_;
  std::string unread_;
  std::optional<std::string_view> mark_;  // utf16_mark(), once the first bytes have come
  bool ended_ = false;
  bool after_return_ = false;
};

}  // namespace nybble
