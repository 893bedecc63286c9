#pragma once

#include <cstdint>

#include "jinja/value.h"

namespace nybble::text::jinja {

// Python's string algorithms. Every byte of a result is as quoted as the byte that it came from.

enum class Side : std::uint8_t { left, right, both };
enum class Case : std::uint8_t {
  lower,
  upper,
  capitalized,
  title,        // str.title(): a word is a run of cased letters
  jinja_title,  // the filter: a word follows a space, a hyphen or an opening bracket
};

bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_decimal(char32_t code);
// str.islower() or str.isupper().
bool has_case(std::string_view text, Case wanted);

Value change_case(const Text& text, Case wanted);
// `characters` is none for white space.
Value strip(const Text& text, const Value& characters, Side side);
// A negative `most` sets no limit.
Value replace(const Text& text, std::string_view old, const Text& replacement, std::int64_t most);
// `separator` is none for runs of white space.
Value split(const Text& text, const Value& separator, std::int64_t most, Side from);
Items split_lines(const Text& text, bool keep_ends);
// `side` is where the filling goes.
Text pad(const Text& text, std::int64_t width, const Text& fill, Side side);

}  // namespace nybble::text::jinja
