#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace nybble {

// Short texts share an encoder's step, up to this many tokens. More is no faster.
inline constexpr int kEncoderStepRows = 256;

// Tokenizes a text a slice at a time, so that only what is asked for costs time and memory.
class TokenReader {
 public:
  // Reads `prefix` and `text` as one. All three must outlive this.
  TokenReader(const text::Tokenizer& tokenizer, bool lowercases, std::string_view prefix,
              std::string_view text);

  // Whether more than `count` tokens are left.
  bool has_more_than(std::size_t count);

  // The tokens that have been read and not yet taken. They are all that is left once at_end().
  const std::vector<std::int32_t>& ready() const { return ready_; }
  bool at_end() const { return unread_[0].empty() && unread_[1].empty() && slice_.empty(); }

  // The next `count` tokens, or all that are left.
  std::vector<std::int32_t> take(std::size_t count);

  // Skips to the end of the text, tokenizing little of what comes before. ready() then has more
  // than `count` tokens, or the whole text. Call it before anything is read.
  void skip_to_last(std::size_t count);

 private:
  void read_slice();

  const text::Tokenizer* tokenizer_;
  bool lowercases_;
  std::array<std::string_view, 2> unread_;
  std::string slice_;  // what comes before `unread_`, and is not yet tokenized
  std::vector<std::int32_t> ready_;
};

// Cuts each text of one call into the inputs that an encoder reads: a single one if the text fits
// the context or is to be truncated, and otherwise one for each window of it.
class EncoderWindows {
 public:
  struct Settings {
    std::size_t context = 0;
    bool lowercases = false;
    std::optional<bool> truncate;  // as in EncodeOptions
    std::string_view prefix;       // starts the query, or else each window
    std::optional<std::string_view> query;
  };

  struct Window {
    text::EncoderInput input;
    std::size_t own_tokens = 0;  // of the text, without the prefix and the special tokens
    bool is_last = true;
  };

  // The tokenizer and the settings' texts must outlive this.
  EncoderWindows(const text::Tokenizer& tokenizer, const Settings& settings);

  // The prefix alone, as an input.
  text::EncoderInput prefix_input() const;

  // Starts on a text, which must outlive its windows. Throws if it cannot be read as the settings
  // ask, and calls it text `number` in the message.
  void open(std::string_view text, std::size_t number);

  // The open text's next window, until one is_last.
  Window next();

 private:
  TokenReader reader_of(std::string_view prefix, std::string_view text) const;
  // A reader that has read as many tokens as could fit, from the end that truncation would keep.
  TokenReader begin_reading(std::string_view prefix, std::string_view text) const;
  void check_windows(std::size_t number) const;

  const text::Tokenizer& tokenizer_;
  Settings settings_;
  std::size_t room_;     // for tokens other than the special ones
  TokenReader opening_;  // of the prefix and the query, read as far as could fit

  // Of the open text.
  std::optional<TokenReader> reader_;
  std::vector<std::int32_t> head_;      // repeated in each window: the query, or the prefix
  std::vector<std::int32_t> previous_;  // the text's tokens in the window before
};

}  // namespace nybble
