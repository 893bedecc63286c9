#pragma once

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
  std::string text;
  std::vector<ByteRange> quoted;  // ascending and disjoint
};

}  // namespace nybble::text
