#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/unicode.h"
#include "tokenizer/marked_text.h"

namespace nybble::text {

// Where a byte came from, as a set of the bits below.
using Origin = std::uint8_t;
inline constexpr Origin kFromQuote = 1;
inline constexpr Origin kFromStart = 2;  // the input's first character
inline constexpr Origin kFromTemplate = 4;

// Text with an origin for each byte, which survives normalizing and pre-tokenizing.
struct TracedView {
  std::string_view bytes;
  const Origin* origins = nullptr;

  std::size_t size() const { return bytes.size(); }
  TracedView slice(ByteRange range) const {
    return {bytes.substr(range.begin, range.end - range.begin), origins + range.begin};
  }
  bool has_quote() const {
    return std::any_of(origins, origins + size(), [](Origin o) { return (o & kFromQuote) != 0; });
  }
};

struct TracedText {
  std::string bytes;
  std::vector<Origin> origins;

  TracedView view() const { return {bytes, origins.data()}; }
  void append(TracedView text) {
    bytes += text.bytes;
    origins.insert(origins.end(), text.origins, text.origins + text.size());
  }
  void append(std::string_view text, Origin origin) {
    bytes += text;
    origins.resize(bytes.size(), origin);
  }
  void append(char32_t code, Origin origin) {
    append_utf8(bytes, code);
    while (origins.size() < bytes.size()) origins.push_back(origin);
  }
};

// A chain of steps that each double the text would otherwise take all memory.
inline void check_growth(std::size_t before, std::size_t after) {
  constexpr std::size_t kFactor = 256;
  if (after > kFactor * (before + 256)) {
    fail(ErrorKind::bad_file, "the tokenizer's steps make the text over {} times as long", kFactor);
  }
}

}  // namespace nybble::text
