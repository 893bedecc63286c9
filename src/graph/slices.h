#pragma once

#include <algorithm>

#include "graph/backend.h"

namespace nybble {

// Calls visit(slice, its first slot) for the slots [begin, end) of a sequence in the full pool, a
// page at a time.
template <typename Visit>
void for_slices(const BatchSequence& sequence, int begin, int end, const Visit& visit) {
  while (begin < end) {
    const int first = begin % kPageTokens;
    const int count = std::min(kPageTokens - first, end - begin);
    visit(Slice{sequence.pages[CachePool::full][begin / kPageTokens], first, count}, begin);
    begin += count;
  }
}

}  // namespace nybble
