#include "encoder/encoder_windows.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "tokenizer/characters.h"
#include "tokenizer/unicode_forms.h"

namespace nybble {
namespace {

constexpr std::size_t kTokenizedSliceBytes = 1 << 16;

// A slice that ends before the space between two words gives the tokens that the whole text would.
// Where its second half has no such space, it ends between two characters.
std::size_t slice_end(std::string_view text) {
  std::size_t end = text.size() - 1;
  for (std::size_t at = end; at > text.size() / 2; --at) {
    if (text[at] == ' ' && static_cast<unsigned char>(text[at - 1]) > ' ') return at;
  }
  while (is_continuation(text[end])) --end;
  return end;
}

std::string in_lower_case(std::string_view bytes) {
  text::TracedText traced;
  traced.append(bytes, 0);
  return text::to_lowercase(traced.view()).bytes;
}

}  // namespace

TokenReader::TokenReader(const text::Tokenizer& tokenizer, bool lowercases, std::string_view prefix,
                         std::string_view text)
    : tokenizer_(&tokenizer), lowercases_(lowercases), unread_{prefix, text} {
  for (const std::string_view part : unread_) text::check_utf8(part);
}

void TokenReader::read_slice() {
  for (std::string_view& part : unread_) {
    const std::string_view added = part.substr(0, kTokenizedSliceBytes - slice_.size());
    slice_ += added;
    part.remove_prefix(added.size());
  }
  const bool is_last = unread_[0].empty() && unread_[1].empty();
  const std::string_view bytes =
      std::string_view(slice_).substr(0, is_last ? slice_.size() : slice_end(slice_));
  const std::vector<std::int32_t> ids = lowercases_
                                            ? tokenizer_->encode_quoted(in_lower_case(bytes))
                                            : tokenizer_->encode_quoted(bytes);
  ready_.insert(ready_.end(), ids.begin(), ids.end());
  slice_.erase(0, bytes.size());
}

bool TokenReader::has_more_than(std::size_t count) {
  while (ready_.size() <= count && !at_end()) read_slice();
  return ready_.size() > count;
}

std::vector<std::int32_t> TokenReader::take(std::size_t count) {
  const auto end =
      has_more_than(count) ? ready_.begin() + static_cast<std::ptrdiff_t>(count) : ready_.end();
  std::vector<std::int32_t> taken(ready_.begin(), end);
  ready_.erase(ready_.begin(), end);
  return taken;
}

void TokenReader::skip_to_last(std::size_t count) {
  const std::string_view text = unread_[1];
  const std::size_t most = count + kTokenizedSliceBytes;
  // White space and very long words have few tokens, so the tail may have to grow.
  for (std::size_t bytes = 2 * kTokenizedSliceBytes;; bytes *= 2) {
    TokenReader tail = *this;
    const bool is_all = bytes >= text.size();
    if (!is_all) {
      const std::string_view last = text.substr(text.size() - bytes);
      tail.unread_ = {"", last.substr(slice_end(last.substr(0, kTokenizedSliceBytes)))};
    }
    while (tail.has_more_than(most)) tail.take(tail.ready_.size() - most);
    if (is_all || tail.ready_.size() > count) {
      *this = std::move(tail);
      return;
    }
  }
}

EncoderWindows::EncoderWindows(const text::Tokenizer& tokenizer, const Settings& settings)
    : tokenizer_(tokenizer),
      settings_(settings),
      room_(tokenizer.room_in_input(settings.query.has_value(), settings.context)),
      opening_(begin_reading(settings.prefix, settings.query.value_or(""))) {}

TokenReader EncoderWindows::reader_of(std::string_view prefix, std::string_view text) const {
  return {tokenizer_, settings_.lowercases, prefix, text};
}

TokenReader EncoderWindows::begin_reading(std::string_view prefix, std::string_view text) const {
  TokenReader reader = reader_of(prefix, text);
  if (settings_.truncate == true && tokenizer_.truncates_left()) reader.skip_to_last(room_);
  reader.has_more_than(room_);
  return reader;
}

text::EncoderInput EncoderWindows::prefix_input() const {
  TokenReader reader = reader_of(settings_.prefix, "");
  return tokenizer_.make_input(reader.take(room_), std::nullopt, settings_.context);
}

void EncoderWindows::open(std::string_view text, std::size_t number) {
  TokenReader& reader =
      reader_.emplace(begin_reading(settings_.query ? "" : settings_.prefix, text));
  head_ = opening_.ready();
  previous_.clear();
  if (!settings_.query) {
    // The prefix's last token may join the text's first word, and then counts as the text's.
    head_.erase(std::ranges::mismatch(head_, reader.ready()).in1, head_.end());
    reader.take(head_.size());
    reader.has_more_than(room_);
  }
  const std::size_t tokens = head_.size() + reader.ready().size();
  if (tokens == 0 && room_ == settings_.context) {
    fail(ErrorKind::invalid_argument, "text {} has no tokens, and this tokenizer adds none",
         number);
  }
  if (tokens > room_ && settings_.truncate != true) check_windows(number);
}

// Windows are of no use if the part that each repeats leaves the text too little of them.
void EncoderWindows::check_windows(std::size_t number) const {
  const bool refused = settings_.truncate.has_value();
  if (!refused && head_.size() < room_ - room_ / 4) return;
  const std::size_t tokens = settings_.context - room_ + head_.size() + reader_->ready().size();
  const char* repeated = settings_.query ? "query" : "prefix";
  fail(ErrorKind::invalid_argument, "text {} has {} tokens{}, but the context is {}{}", number,
       opening_.at_end() && reader_->at_end() ? std::to_string(tokens) : "too many",
       settings_.query ? " with the query" : "", settings_.context,
       refused ? "; shorten it, or leave truncate unset to have it read in windows"
               : fmt::format(", and the {0} leaves no room to read it in windows; shorten the "
                             "{0}, or set truncate",
                             repeated));
}

EncoderWindows::Window EncoderWindows::next() {
  TokenReader& reader = reader_.value();
  Window window;
  std::vector<std::int32_t> own;
  if (settings_.truncate == true) {
    own = reader.ready();  // either all of the text, or more than fits
  } else {
    const std::size_t size = room_ - head_.size();
    own = reader.take(size);
    window.is_last = !reader.has_more_than(0);
    // A score of a few last words would mean nothing, so their window starts earlier.
    if (settings_.query && !previous_.empty()) {
      own.insert(own.begin(), previous_.begin() + std::ssize(own), previous_.end());
    }
    previous_ = own;
  }
  window.own_tokens = own.size();
  if (settings_.query) {
    window.input = tokenizer_.make_input(head_, std::move(own), settings_.context);
  } else {
    own.insert(own.begin(), head_.begin(), head_.end());
    window.input = tokenizer_.make_input(std::move(own), std::nullopt, settings_.context);
  }
  return window;
}

}  // namespace nybble
