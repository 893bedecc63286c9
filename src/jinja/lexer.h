#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace nybble::text::jinja {

struct Token {
  enum class Kind : std::uint8_t { text, name, string, integer, real, symbol, end };

  Kind kind = Kind::end;
  // A string's has its escapes resolved and a number's has no underscores. The symbols include
  // "{{", "}}", "{%" and "%}".
  std::string spelling;
  int line = 0;
};

// Appends the meaning of the Python escape whose letter is at `at`. Returns where the escape ends,
// or npos if its digits name no character.
std::size_t append_escape(std::string_view source, std::size_t at, std::string& text);

// Applies white space control, with trim_blocks and lstrip_blocks on. The last token is `end`.
// `line` follows the work, so that it places an error.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace nybble::text::jinja
