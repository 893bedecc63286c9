#include "base/plain_text.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/unicode.h"

namespace nybble {
namespace {

constexpr std::size_t kMaxLineBytes = std::size_t{16} << 20;  // some four million tokens

// An ASCII character in the encoding that has this UTF-16 mark, or none.
std::string encoded_character(char ascii, std::string_view mark) {
  if (mark.empty()) return {ascii};
  return mark == kBigEndianMark ? std::string{'\0', ascii} : std::string{ascii, '\0'};
}

}  // namespace

std::string without_file_marks(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  while (true) {
    if (text.starts_with(kUtf8Mark)) text.remove_prefix(kUtf8Mark.size());
    const std::size_t end = text.find_first_of("\r\n");
    plain += text.substr(0, end);
    if (end == std::string_view::npos) return plain;
    plain += '\n';
    text.remove_prefix(end + (text.substr(end).starts_with("\r\n") ? 2 : 1));
  }
}

void refuse_nul(std::string_view text, std::string_view source) {
  const std::size_t at = text.find('\0');
  if (at == std::string_view::npos) return;
  fail(ErrorKind::bad_file,
       "{} has a NUL character in line {}, so it is not plain text; save it as UTF-8 without NULs",
       source, 1 + std::ranges::count(text.substr(0, at), '\n'));
}

std::string plain_text(std::string_view bytes, std::string_view source) {
  std::string text = without_file_marks(decode_text(bytes, source));
  refuse_nul(text, source);
  return text;
}

LineReader::LineReader(std::function<std::size_t(std::span<char>)> read, std::string source)
    : read_(std::move(read)), source_(std::move(source)) {}

// Reads until so many bytes are unread. False if the stream ends first.
bool LineReader::holds(std::size_t bytes) {
  while (unread_.size() < bytes && !ended_) {
    std::array<char, 1 << 12> block{};
    const std::size_t count = read_(block);
    unread_.append(block.data(), count);
    ended_ = count == 0;
  }
  return unread_.size() >= bytes;
}

// It takes four bytes to tell, but a shorter line of UTF-8 must not wait for them.
void LineReader::find_encoding() {
  const auto has_utf8_line = [&] {
    return unread_.find_first_of("\r\n") != std::string::npos &&
           unread_.find('\0') == std::string::npos;
  };
  while (unread_.size() < 4 && !has_utf8_line() && holds(unread_.size() + 1)) {
  }
  mark_ = utf16_mark(std::string_view(unread_).substr(0, 4));
  if (unread_.starts_with(*mark_)) unread_.erase(0, mark_->size());
}

std::optional<std::string> LineReader::next() {
  if (!mark_) find_encoding();
  const std::string_view mark = mark_.value_or("");
  const std::string feed = encoded_character('\n', mark);
  const std::string carriage_return = encoded_character('\r', mark);
  const std::size_t unit = feed.size();
  const auto is_at = [&](std::size_t at, const std::string& character) {
    return unread_.compare(at, unit, character) == 0;
  };

  if (after_return_ && holds(unit) && is_at(0, feed)) unread_.erase(0, unit);
  if (!holds(1)) return std::nullopt;
  std::size_t end = 0;
  for (; holds(end + unit) && !is_at(end, feed) && !is_at(end, carriage_return); end += unit) {
    if (end >= kMaxLineBytes) {
      fail(ErrorKind::invalid_argument, "a line of {} is longer than the limit of {} MB", source_,
           kMaxLineBytes >> 20);
    }
  }
  if (!holds(end + unit)) end = unread_.size();  // the last line has no end, or half a character
  after_return_ = is_at(end, carriage_return);
  const std::string line = unread_.substr(0, end);
  unread_.erase(0, end + unit);
  return without_file_marks(mark.empty() ? line : decode_text(std::string(mark) + line, source_));
}

}  // namespace nybble
