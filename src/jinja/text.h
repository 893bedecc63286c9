#pragma once

#include <cstddef>
#include <string_view>

#include "jinja/budget.h"
#include "tokenizer/characters.h"
#include "tokenizer/marked_text.h"

namespace nybble::text::jinja {

inline constexpr std::size_t kNotFound = std::string_view::npos;

// Valid UTF-8 that knows which of its bytes a user wrote. Offsets are in bytes.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, bool quoted = false) { append(bytes, quoted); }

  std::string_view view() const { return marked_.text; }
  std::size_t size() const { return marked_.text.size(); }
  std::size_t characters() const { return characters_; }
  const MarkedText& marked() const { return marked_; }
  bool quoted_at(std::size_t offset) const;

  // The offset of the character with this index, which may be characters().
  std::size_t offset_of(std::size_t index) const;
  Text slice(std::size_t begin, std::size_t end) const;

  Text& append(std::string_view bytes, bool quoted = false);
  Text& append(const Text& other, std::size_t begin, std::size_t end);
  Text& append(const Text& other) { return append(other, 0, other.size()); }
  Text& append_character(char32_t code, bool quoted);
  Text& repeat(const Text& other, std::size_t count);

 private:
  MarkedText marked_;
  std::size_t characters_ = 0;
  Reservation memory_;
};

// Python's str.isspace().
bool is_space(char32_t code);
std::size_t skip_spaces(std::string_view text, std::size_t at);
std::size_t skip_spaces_backward(std::string_view text, std::size_t at);

// As std::string_view's, but paying for every byte compared.
std::size_t find(std::string_view text, std::string_view part, std::size_t from = 0);
std::size_t find_last(std::string_view text, std::string_view part);

// Whether `word` is one of the space-separated `words`.
bool is_one_of(std::string_view word, std::string_view words);

// `text` with some characters rewritten, each rewriting as quoted as its original. `rewrite` takes
// a character and gives its new spelling, or an empty one to keep it.
template <typename Rewrite>
void append_rewritten(Text& out, const Text& text, Rewrite rewrite) {
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t begin = at;
    const auto spelling = rewrite(next_character(text.view(), at));
    if (spelling.empty()) continue;
    out.append(text, copied, begin).append(spelling, text.quoted_at(begin));
    copied = at;
  }
  out.append(text, copied, text.size());
}

}  // namespace nybble::text::jinja
