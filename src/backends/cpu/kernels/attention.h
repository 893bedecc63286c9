#pragma once

#include <cfloat>

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/float_tile.h"
#include "base/half.h"

namespace nybble::cpu {

// Scores are in units of log 2, so that softmax is a plain exp2.
inline constexpr float kMaskedScore = -FLT_MAX;

template <typename S, typename Element>
bool remember_as(const HeadCache& cache, PageId page, int slot, const float* key,
                 const float* value) {
  using F = Floats<S>;
  // The cache stays finite, so that a masked slot times a weight of zero is zero.
  const F limit = F::all(sizeof(Element) == 2 ? kMaxHalf : FLT_MAX);
  const int size = cache.head_size;
  auto* keys = reinterpret_cast<Element*>(cache.keys + page * cache.page_bytes) +
               slot / kLanes * size * kLanes + slot % kLanes;
  auto* values = reinterpret_cast<Element*>(cache.values + page * cache.page_bytes) + slot * kLanes;
  F zeros = F::all(0);  // zero times an infinity or a NaN is not zero
  for (int first = 0; first < size; first += kLanes) {
    const auto clamped = [&](const float* from) NYBBLE_LAMBDA {
      const F x = F::load_first(from + first, size - first);
      zeros = fma(x, F::all(0), zeros);
      return min(max(x, F::all(0) - limit), limit);
    };
    clamped(value).store(values + first * kPageTokens);
    Element narrowed[kLanes];
    clamped(key).store(narrowed);
    for (int i = 0; i < smaller(kLanes, size - first); ++i)
      keys[(first + i) * kLanes] = narrowed[i];
  }
  return zeros.sum() == 0;
}

template <typename S>
bool remember(const HeadCache& cache, PageId page, int slot, const float* key, const float* value) {
  if (cache.type == CacheType::f16) return remember_as<S, Half>(cache, page, slot, key, value);
  return remember_as<S, float>(cache, page, slot, key, value);
}

template <typename S>
void merge(float* partial, const float* next, int head_size) {
  using F = Floats<S>;
  const int size = padded_head(head_size);
  if (next[size + 1] == 0) return;  // a segment that this query does not see
  const float top = partial[size] > next[size] ? partial[size] : next[size];
  const F kept = exp2(F::all(partial[size] - top));
  const F added = exp2(F::all(next[size] - top));
  // The last vector holds the total weight, which merges as the sums do.
  for (int i = 0; i <= size; i += kLanes) {
    fma(F::load(next + i), added, F::load(partial + i) * kept).store(partial + i);
  }
  partial[size] = top;
}

// A range of a segment's slots.
struct Span {
  int begin;
  int end;
};

// Turns one query's scores over `blocks`, a whole number of vectors, into weights that are zero
// outside `seen`. Writes the largest score and the total weight to the vector at `tail`.
template <typename S>
NYBBLE_INLINE void soften(float* scores, Span blocks, Span seen, float* tail) {
  using F = Floats<S>;
  F::all(0).store(tail);
  tail[0] = kMaskedScore;
  if (seen.begin >= seen.end) {
    for (int i = blocks.begin; i < blocks.end; i += kLanes) F::all(0).store(scores + i);
    return;
  }
  for (int i = blocks.begin; i < seen.begin; ++i) scores[i] = kMaskedScore;
  for (int i = seen.end; i < blocks.end; ++i) scores[i] = kMaskedScore;
  F best = F::all(kMaskedScore);
  for (int i = blocks.begin; i < blocks.end; i += kLanes) best = max(F::load(scores + i), best);
  tail[0] = best.largest();
  const F top = F::all(tail[0]);
  F total = F::all(0);
  for (int i = blocks.begin; i < blocks.end; i += kLanes) {
    const F weights = exp2(F::load(scores + i) - top);
    weights.store(scores + i);
    total = total + weights;
  }
  tail[1] = total.sum();
}

// One segment of one key head, and a tile of queries at a time against it.
template <typename S, typename Element>
struct SegmentAttention {
  // Counted from the segment's first.
  NYBBLE_INLINE int slot_of(int query) const {
    return queries.first_slot + query / queries.group - segment.index * kSegmentTokens;
  }

  NYBBLE_INLINE Span seen_by(int query) const {
    const int end = slot_of(query) + 1;
    return {queries.window > 0 ? larger(0, end - queries.window) : 0,
            smaller(larger(end, queries.two_way - segment.index * kSegmentTokens), kSegmentTokens)};
  }

  // Applies the soft cap and the slope to one query's scores.
  NYBBLE_NOINLINE void adjust(int query, float* row, Span blocks) const {
    using F = Floats<S>;
    if (queries.soft_cap > 0) {
      soft_cap<S>(row + blocks.begin, queries.soft_cap * kLog2E, blocks.end - blocks.begin,
                  row + blocks.begin);
    }
    if (queries.slopes == nullptr) return;
    static constexpr float kLaneIndex[kLanes] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                 8, 9, 10, 11, 12, 13, 14, 15};
    const F slope = F::all(queries.slopes[query % queries.group] * kLog2E);
    for (int i = blocks.begin; i < blocks.end; i += kLanes) {
      const F offsets = F::load(kLaneIndex) + F::all(static_cast<float>(i - slot_of(query)));
      fma(offsets, slope, F::load(row + i)).store(row + i);
    }
  }

  NYBBLE_INLINE const std::byte* in_page(const std::byte* base, int page) const {
    return base + queries.pages[segment.index * kSegmentPages + page] * queries.cache.page_bytes;
  }

  // Where column `column` of `columns` in a page fetches from. Each of the first tiles makes two
  // passes over a page, and each pass fetches an equal share of an upcoming one, so that memory
  // works all the time that the multipliers do.
  NYBBLE_INLINE const std::byte* ahead(int page, int pass, int column, int columns) const {
    const std::byte* upcoming = segment.upcoming[page];
    if (upcoming == nullptr || pass >= 2 * fetching_tiles) return in_page(queries.cache.keys, page);
    const std::size_t share = (queries.cache.values - queries.cache.keys) / fetching_tiles;
    return upcoming + pass * share + column * (share / columns);
  }
  NYBBLE_INLINE std::size_t ahead_step(int pass) const {
    return pass < 2 * fetching_tiles ? kLanes * sizeof(Element) / fetching_tiles : 0;
  }

  // scores[rows][blocks] = scaled queries x keys
  void score(int pass, int first, int rows, Span blocks) const {
    using F = Floats<S>;
    const HeadCache& cache = queries.cache;
    const int size = cache.head_size;
    for (int r = 0; r < rows; ++r) {
      const float* query = queries.values.data +
                           (first + r) / queries.group * queries.values.stride +
                           (first + r) % queries.group * size;
      for (int i = 0; i < size; i += kLanes) {
        (F::load_first(query + i, size - i) * F::all(queries.scale * kLog2E))
            .store(scaled + r * padded_head(size) + i);
      }
    }
    Column<Element> columns[kSegmentTokens / kLanes];
    int count = 0;
    for (int slot = blocks.begin; slot < blocks.end; slot += kLanes) {
      const int page = slot / kPageTokens;
      columns[count++] = {
          reinterpret_cast<const Element*>(in_page(cache.keys, page)) + slot % kPageTokens * size,
          ahead(page, pass, slot % kPageTokens / kLanes, kPageTokens / kLanes)};
    }
    multiply_rows<S>({.a = scaled,
                      .a_stride = static_cast<std::size_t>(padded_head(size)),
                      .depth = size,
                      .sums = scores + blocks.begin,
                      .row_stride = kSegmentTokens,
                      .column_stride = kLanes,
                      .fresh = true,
                      .ahead_step = ahead_step(pass)},
                     rows, columns, count);
  }

  // out[rows] = weights x values
  void mix(int pass, int rows, Span slots, Rows out) const {
    constexpr int kColumns = 8;
    const HeadCache& cache = queries.cache;
    const int vectors = padded_head(cache.head_size) / kLanes;
    for (int slot = slots.begin, end = 0; slot < slots.end; slot = end) {
      const int page = slot / kPageTokens;
      end = smaller(slots.end, (page + 1) * kPageTokens);
      const std::byte* values = in_page(cache.values, page);
      for (int first = 0; first < vectors; first += kColumns) {
        Column<Element> columns[kColumns];
        const int count = smaller(kColumns, vectors - first);
        for (int w = 0; w < count; ++w) {
          columns[w] = {reinterpret_cast<const Element*>(values) +
                            ((first + w) * kPageTokens + slot % kPageTokens) * kLanes,
                        ahead(page, pass, first + w, vectors)};
        }
        multiply_rows<S>({.a = scores + slot,
                          .a_stride = kSegmentTokens,
                          .depth = end - slot,
                          .sums = out.data + first * kLanes,
                          .row_stride = out.stride,
                          .column_stride = kLanes,
                          .fresh = slot == slots.begin,
                          .ahead_step = ahead_step(pass)},
                         rows, columns, count);
      }
    }
  }

  void run(bool merging, Rows partials) const {
    const int size = queries.cache.head_size;
    const int total = queries.tokens * queries.group;
    const bool adjusted = queries.soft_cap > 0 || queries.slopes != nullptr;
    for (int first = 0, rows = 0, pass = 0; first < total; first += rows, pass += 2) {
      rows = next_tile(total - first, kFloatRows<S>);
      float* own = partials.data + first * partials.stride;
      const Rows out = merging ? Rows{mixed, static_cast<std::size_t>(partial_size(size))}
                               : Rows{own, partials.stride};
      Span slots = {seen_by(first).begin, seen_by(first + rows - 1).end};
      if (slots.begin >= slots.end) slots = {0, 0};
      const Span blocks = {slots.begin / kLanes * kLanes, padded_head(slots.end)};
      if (slots.end > 0) score(pass, first, rows, blocks);
      for (int r = 0; r < rows; ++r) {
        if (adjusted) adjust(first + r, scores + r * kSegmentTokens, blocks);
        soften<S>(scores + r * kSegmentTokens, blocks, seen_by(first + r),
                  out.data + r * out.stride + padded_head(size));
      }
      mix(pass + 1, rows, slots, out);
      for (int r = 0; merging && r < rows; ++r) {
        merge<S>(own + r * partials.stride, out.data + r * out.stride, size);
      }
    }
  }

  const Queries& queries;
  const Segment& segment;
  float* scores;  // tile x segment
  float* scaled;  // tile x padded head
  float* mixed;   // tile x partial
  int fetching_tiles = queries.tokens * queries.group > kFloatRows<S> ? 2 : 1;
};

template <typename S>
void attend(const Queries& queries, const Segment& segment, bool merging, Rows partials,
            float* scratch) {
  static_assert(kFloatRows<S> <= kMaxQueryTile);
  float* scaled = scratch + kMaxQueryTile * kSegmentTokens;
  float* mixed = scaled + kMaxQueryTile * padded_head(queries.cache.head_size);
  if (queries.cache.type == CacheType::f16) {
    SegmentAttention<S, Half>{queries, segment, scratch, scaled, mixed}.run(merging, partials);
  } else {
    SegmentAttention<S, float>{queries, segment, scratch, scaled, mixed}.run(merging, partials);
  }
}

}  // namespace nybble::cpu
