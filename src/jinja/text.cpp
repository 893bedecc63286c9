#include "jinja/text.h"

#include <algorithm>
#include <string>

#include "base/unicode.h"

namespace nybble::text::jinja {
namespace {

auto first_ending_after(const std::vector<ByteRange>& ranges, std::size_t offset) {
  return std::partition_point(ranges.begin(), ranges.end(),
                              [&](const ByteRange& range) { return range.end <= offset; });
}

bool matches_at(std::string_view text, std::size_t at, std::string_view part) {
  std::size_t same = 0;
  while (same < part.size() && text[at + same] == part[same]) ++same;
  if (same > 0) Budget::spend_on_bytes(same);
  return same == part.size();
}

}  // namespace

bool Text::quoted_at(std::size_t offset) const {
  const auto range = first_ending_after(marked_.quoted, offset);
  return range != marked_.quoted.end() && range->begin <= offset;
}

std::size_t Text::offset_of(std::size_t index) const {
  if (characters_ == size()) return index;
  if (index == characters_) return size();
  std::size_t at = 0;
  for (; index > 0; --index) next_character(view(), at);
  Budget::spend_on_bytes(at);
  return at;
}

Text Text::slice(std::size_t begin, std::size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

Text& Text::append(std::string_view bytes, bool quoted) {
  Budget::spend_on_bytes(bytes.size());
  if (bytes.empty()) return *this;
  const std::size_t begin = size();
  Budget::check_text_size(begin + bytes.size());
  memory_.grow(bytes.size());
  marked_.text.append(bytes);
  characters_ += count_characters(bytes);
  if (!quoted) return *this;
  if (marked_.quoted.empty() || marked_.quoted.back().end != begin) {
    memory_.grow(sizeof(ByteRange));
    marked_.quoted.push_back({.begin = begin});
  }
  marked_.quoted.back().end = size();
  return *this;
}

Text& Text::append(const Text& other, std::size_t begin, std::size_t end) {
  const std::vector<ByteRange>& ranges = other.marked_.quoted;
  for (auto range = first_ending_after(ranges, begin); range != ranges.end() && range->begin < end;
       ++range) {
    const std::size_t first = std::max(begin, range->begin);
    const std::size_t last = std::min(end, range->end);
    append(other.view().substr(begin, first - begin));
    append(other.view().substr(first, last - first), true);
    begin = last;
  }
  return append(other.view().substr(begin, end - begin));
}

Text& Text::append_character(char32_t code, bool quoted) {
  std::string bytes;
  append_utf8(bytes, code);
  return append(bytes, quoted);
}

Text& Text::repeat(const Text& other, std::size_t count) {
  if (other.size() == 0) return *this;
  Budget::check_text_size(count);
  for (; count > 0; --count) append(other);
  return *this;
}

bool is_space(char32_t code) { return is_white_space(code) || (code >= 0x1C && code <= 0x1F); }

std::size_t skip_spaces(std::string_view text, std::size_t at) {
  for (std::size_t next = at; at < text.size() && is_space(next_character(text, next));) at = next;
  return at;
}

std::size_t skip_spaces_backward(std::string_view text, std::size_t at) {
  for (std::size_t next = at; at > 0 && is_space(previous_character(text, next));) at = next;
  return at;
}

std::size_t find(std::string_view text, std::string_view part, std::size_t from) {
  std::size_t at = from;
  while (at + part.size() <= text.size() && !matches_at(text, at, part)) ++at;
  Budget::spend_on_bytes(at - from);
  return at + part.size() <= text.size() ? at : kNotFound;
}

std::size_t find_last(std::string_view text, std::string_view part) {
  std::size_t end = text.size();
  while (end >= part.size() && !matches_at(text, end - part.size(), part)) --end;
  Budget::spend_on_bytes(text.size() - end);
  return end >= part.size() ? end - part.size() : kNotFound;
}

bool is_one_of(std::string_view word, std::string_view words) {
  for (std::size_t at = 0; at < words.size();) {
    const std::size_t end = std::min(words.find(' ', at), words.size());
    if (words.substr(at, end - at) == word) return true;
    at = end + 1;
  }
  return false;
}

}  // namespace nybble::text::jinja
