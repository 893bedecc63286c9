#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/pattern.h"
#include "tokenizer/tokenizer_spec.h"
#include "tokenizer/traced_text.h"

namespace nybble::text {

// A word character as `tokenizers` means it outside a model's own patterns, for use in brackets.
inline constexpr std::string_view kWordCharacter = R"(\w\x{200C}\x{200D})";

// Cuts text at added tokens: the leftmost first, and there the longest.
class AddedTokenSplitter {
 public:
  struct Entry {
    std::string spelling;  // the content, after normalization if the token is `normalized`
    AddedToken token;
  };
  struct Segment {
    ByteRange range;
    std::int32_t id = kNoToken;  // or text that is still to be tokenized
  };

  explicit AddedTokenSplitter(std::vector<Entry> entries);

  // Passes over a special token that has a quoted byte.
  std::vector<Segment> split(TracedView text) const;

 private:
  const Entry* longest_at_start(TracedView text) const;
  bool touches_word(std::string_view text, ByteRange range) const;

  std::vector<Entry> entries_;  // sorted by spelling
  std::array<bool, 256> is_first_byte_{};
  std::optional<Pattern> word_character_;
};

}  // namespace nybble::text
