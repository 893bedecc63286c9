#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

namespace nybble::text {

struct ByteRange {
  std::size_t begin = 0;
  std::size_t end = 0;
};

// A prompt, with the parts that came from a user rather than from the template. A special token
// that overlaps such a part is tokenized as the plain text that spells it.
struct MarkedText {
  MarkedText slice(std::size_t begin, std::size_t end) const {
    MarkedText part{.text = text.substr(begin, end - begin)};
    for (const ByteRange& range : quoted) {
      const ByteRange within{std::max(range.begin, begin), std::min(range.end, end)};
      if (within.begin >= within.end) continue;
      part.quoted.push_back({within.begin - begin, within.end - begin});
    }
    return part;
  }

  std::string text;
  std::vector<ByteRange> quoted;  // ascending and disjoint
};

}  // namespace nybble::text
