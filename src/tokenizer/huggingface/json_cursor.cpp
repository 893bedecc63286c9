#include "tokenizer/huggingface/json_cursor.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/unicode.h"
#include "tokenizer/vocabulary.h"

namespace nybble::text::huggingface {

void JsonCursor::expected(std::string_view what) const {
  fail(ErrorKind::bad_file, "expected {} on line {}", what,
       1 + std::ranges::count(text_.substr(0, at_), '\n'));
}

std::size_t JsonCursor::position() {
  const auto is_blank = [](char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; };
  std::size_t at = at_;
  while (at < text_.size() && is_blank(text_[at])) ++at;
  at_ = at;
  return at;
}

char JsonCursor::peek() { return position() < text_.size() ? text_[at_] : '\0'; }

void JsonCursor::expect(char wanted) {
  if (peek() != wanted) expected(fmt::format("'{}'", wanted));
  ++at_;
}

std::string_view JsonCursor::string(std::string& scratch) {
  expect('"');
  scratch.clear();
  for (;;) {
    std::size_t end = at_;
    while (end < text_.size() && text_[end] != '"' && text_[end] != '\\') ++end;
    if (end == text_.size()) expected("the end of a string");
    const std::string_view run = text_.substr(at_, end - at_);
    at_ = end + 1;
    if (text_[end] == '"') return scratch.empty() ? run : std::string_view(scratch += run);
    unescape(scratch += run);
  }
}

void JsonCursor::unescape(std::string& out) {
  constexpr std::string_view kNames = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  const char name = at_ < text_.size() ? text_[at_++] : '\0';
  if (const std::size_t index = kNames.find(name); index != std::string_view::npos) {
    out += kMeanings[index];
    return;
  }
  if (name != 'u') expected("a valid escape");
  char32_t code = utf16_unit();
  if (!is_character(code)) {
    if (code >= 0xDC00 || text_.substr(at_, 2) != "\\u") expected("a whole surrogate pair");
    at_ += 2;
    const std::optional<char32_t> pair = surrogate_pair(code, utf16_unit());
    if (!pair) expected("a whole surrogate pair");
    code = *pair;
  }
  append_utf8(out, code);
}

char32_t JsonCursor::utf16_unit() {
  const std::string_view digits = text_.substr(at_, 4);
  std::uint32_t unit = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr;
  if (end - digits.data() != 4) expected("four hexadecimal digits");
  at_ += 4;
  return unit;
}

std::int32_t JsonCursor::token_id() {
  std::int32_t id = kNoToken;
  const char* end = std::from_chars(text_.data() + position(), text_.data() + text_.size(), id).ptr;
  if (id < 0 || id > kMaxTokenId) expected(fmt::format("a token id from 0 to {}", kMaxTokenId));
  at_ = static_cast<std::size_t>(end - text_.data());
  if (text_.substr(at_, 2) == ".0") at_ += 2;
  return id;
}

double JsonCursor::number() {
  const char* begin = text_.data() + position();
  double value = 0;
  const auto [end, error] = std::from_chars(begin, text_.data() + text_.size(), value);
  if (error != std::errc() || !std::isfinite(value)) expected("a number");
  at_ += static_cast<std::size_t>(end - begin);
  return value;
}

void JsonCursor::skip_value() {
  std::string scratch;
  for (std::size_t depth = 0;;) {
    const char next = peek();
    if (at_ == text_.size()) expected("more text");
    if (next == '"') {
      string(scratch);
      continue;
    }
    const bool closes = next == ']' || next == '}';
    if (depth == 0 && (closes || next == ',')) return;
    if (closes) --depth;
    if (next == '[' || next == '{') ++depth;
    ++at_;
  }
}

}  // namespace nybble::text::huggingface
