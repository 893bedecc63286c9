#pragma once

#include <cfloat>

#include "backends/cpu/kernels/coded_attention.h"
#include "backends/cpu/kernels/float_attention.h"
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

// Applies the soft cap and the slope to one query's scores.
template <typename S>
NYBBLE_NOINLINE void adjust(const SegmentView<S>& view, int query, float* row, Span blocks) {
  using F = Floats<S>;
  const Queries& queries = view.queries;
  if (queries.soft_cap > 0) {
    soft_cap<S>(row + blocks.begin, queries.soft_cap * kLog2E, blocks.end - blocks.begin,
                row + blocks.begin);
  }
  if (queries.slopes == nullptr) return;
  static constexpr float kLaneIndex[kLanes] = {0, 1, 2,  3,  4,  5,  6,  7,
                                               8, 9, 10, 11, 12, 13, 14, 15};
  const F slope = F::all(queries.slopes[query % queries.group] * kLog2E);
  for (int i = blocks.begin; i < blocks.end; i += kLanes) {
    const F offsets = F::load(kLaneIndex) + F::all(static_cast<float>(i - view.slot_of(query)));
    fma(offsets, slope, F::load(row + i)).store(row + i);
  }
}

// One segment against a tile of queries at a time. `Products` has the cache type's two products.
template <typename S, typename Products>
NYBBLE_NOINLINE void attend_with(const SegmentView<S>& view, bool merging, Rows partials,
                                 float* scratch) {
  constexpr int kBlock = Products::kBlockTokens;
  const int size = view.queries.cache.head_size;
  const Rows mixed{scratch + Products::kRows * kSegmentTokens,
                   static_cast<std::size_t>(partial_size(size))};
  const Products products{view, mixed.data + Products::kRows * mixed.stride};
  const bool adjusted = view.queries.soft_cap > 0 || view.queries.slopes != nullptr;
  for (QueryTile tile{0, 0, 0, scratch}; tile.first < view.total();
       tile.first += tile.rows, ++tile.index) {
    tile.rows = next_tile(view.total() - tile.first, Products::kRows);
    float* own = partials.data + tile.first * partials.stride;
    const Rows out = merging ? mixed : Rows{own, partials.stride};
    const Span slots = view.seen_by_any(tile.first, tile.rows);
    const Span blocks = {slots.begin / kBlock * kBlock, (slots.end + kBlock - 1) / kBlock * kBlock};
    if (slots.end > 0) products.score(tile, blocks);
    for (int r = 0; r < tile.rows; ++r) {
      float* row = tile.scores + r * kSegmentTokens;
      if (adjusted) adjust(view, tile.first + r, row, blocks);
      soften<S>(row, blocks, view.seen_by(tile.first + r),
                out.data + r * out.stride + padded_head(size));
    }
    products.mix(tile, slots, blocks, out);
    for (int r = 0; merging && r < tile.rows; ++r) {
      merge<S>(own + r * partials.stride, out.data + r * out.stride, size);
    }
  }
}

template <typename S>
void attend(const Queries& queries, const Segment& segment, bool merging, Rows partials,
            float* scratch) {
  static_assert(kFloatRows<S> <= kMaxQueryTile);
  const SegmentView<S> view{queries, segment};
  switch (queries.cache.type) {
    case CacheType::f16:
      return attend_with<S, FloatProducts<S, Half>>(view, merging, partials, scratch);
    case CacheType::f32:
      return attend_with<S, FloatProducts<S, float>>(view, merging, partials, scratch);
    case CacheType::fp8:
      return attend_with<S, Fp8Products<S>>(view, merging, partials, scratch);
    case CacheType::int8:
      return attend_with<S, IntegerProducts<S, false>>(view, merging, partials, scratch);
    case CacheType::int4:
      return attend_with<S, IntegerProducts<S, true>>(view, merging, partials, scratch);
  }
}

}  // namespace nybble::cpu
