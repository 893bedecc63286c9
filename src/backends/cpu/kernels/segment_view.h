#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/lanes.h"

namespace nybble::cpu {

// A range of a segment's slots.
struct Span {
  int begin;
  int end;
};

// Consecutive queries that go through a segment together.
struct QueryTile {
  int index;  // among the segment's tiles
  int first;
  int rows;
  float* scores;  // rows x kSegmentTokens; then the weights
};

// One segment of one key head, as some queries see it. Slots and pages count from its first.
template <typename S>
struct SegmentView {
  NYBBLE_INLINE int slot_of(int query) const {
    return queries.first_slot + query / queries.group - segment.index * kSegmentTokens;
  }

  NYBBLE_INLINE Span seen_by(int query) const {
    const int end = slot_of(query) + 1;
    return {queries.window > 0 ? larger(0, end - queries.window) : 0,
            smaller(larger(end, queries.two_way - segment.index * kSegmentTokens), kSegmentTokens)};
  }

  NYBBLE_INLINE Span seen_by_any(int first, int count) const {
    const Span slots = {seen_by(first).begin, seen_by(first + count - 1).end};
    return slots.begin < slots.end ? slots : Span{0, 0};
  }

  NYBBLE_INLINE int total() const { return queries.tokens * queries.group; }

  NYBBLE_INLINE const float* query(int index) const {
    return queries.values.data + index / queries.group * queries.values.stride +
           index % queries.group * queries.cache.head_size;
  }

  NYBBLE_INLINE const std::byte* in_page(const std::byte* base, int page) const {
    return base + queries.pages[segment.index * kSegmentPages + page] * queries.cache.page_bytes;
  }
  NYBBLE_INLINE const std::byte* keys(int page) const { return in_page(queries.cache.keys, page); }
  NYBBLE_INLINE const std::byte* values(int page) const {
    return in_page(queries.cache.values, page);
  }

  const Queries& queries;
  const Segment& segment;
};

}  // namespace nybble::cpu
