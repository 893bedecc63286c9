#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace nybble::text::huggingface {

// Walks JSON text in place. It exists for a tokenizer's vocabulary and merges, up to a million
// short strings on the way to the first token, which nlohmann/json would copy byte by byte.
class JsonCursor {
 public:
  // `text` is valid UTF-8.
  explicit JsonCursor(std::string_view text, std::size_t at = 0) : text_(text), at_(at) {}

  // Both skip white space first. At the end the next byte is 0.
  char peek();
  std::size_t position();

  void expect(char wanted);

  // Points into the text or, if the string has escapes, into `scratch`.
  std::string_view string(std::string& scratch);

  std::int32_t token_id();
  double number();  // finite

  // Moves past one value, checking little more than that its brackets close.
  void skip_value();

  // `visit()` must move past one element, and `visit(key)` past one value.
  template <typename Visit>
  void each_element(Visit visit) {
    each('[', ']', visit);
  }
  template <typename Visit>
  void each_member(Visit visit) {
    std::string scratch;
    each('{', '}', [&] {
      const std::string_view key = string(scratch);
      expect(':');
      visit(key);
    });
  }

 private:
  template <typename Visit>
  void each(char open, char close, Visit visit) {
    expect(open);
    for (bool first = true; peek() != close; first = false) {
      if (!first) expect(',');
      visit();
    }
    ++at_;
  }

  [[noreturn]] void expected(std::string_view what) const;
  void unescape(std::string& out);
  char32_t utf16_unit();

  std::string_view text_;
  std::size_t at_;
};

}  // namespace nybble::text::huggingface
