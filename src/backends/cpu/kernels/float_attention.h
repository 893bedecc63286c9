#pragma once

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/segment_view.h"

// Attention's two products, against keys and values in floats.

namespace nybble::cpu {

// `Planes` gives keys(page) and values(page): the cache's own, or a copy in a wider type.
template <typename S, typename Element, typename Planes>
struct FloatPlanes {
  // The address to prefetch while working on `column` of a page's `columns`. Each of the first
  // tiles makes two passes over a page, and each pass prefetches an equal share of an upcoming
  // page, so that memory is busy for as long as the multipliers are.
  NYBBLE_INLINE const std::byte* ahead(int page, int pass, int column, int columns) const {
    const std::byte* upcoming = view.segment.upcoming[page];
    if (upcoming == nullptr || pass >= 2 * fetching_tiles) return planes.keys(page);
    return upcoming + pass * share + column * (share / columns);
  }
  NYBBLE_INLINE std::size_t ahead_step(int pass) const {
    return pass < 2 * fetching_tiles ? step : 0;
  }

  // scores[rows][blocks] = queries x keys, where a key has `depth` channels
  void score(const QueryTile& tile, Span blocks, Rows queries, int depth) const {
    const int pass = 2 * tile.index;
    Column<Element> columns[kSegmentTokens / kLanes];
    int count = 0;
    for (int slot = blocks.begin; slot < blocks.end; slot += kLanes) {
      const int page = slot / kPageTokens;
      columns[count++] = {
          reinterpret_cast<const Element*>(planes.keys(page)) + slot % kPageTokens * depth,
          ahead(page, pass, slot % kPageTokens / kLanes, kPageTokens / kLanes)};
    }
    multiply_rows<S>({.a = queries.data,
                      .a_stride = queries.stride,
                      .depth = depth,
                      .sums = tile.scores + blocks.begin,
                      .row_stride = kSegmentTokens,
                      .column_stride = kLanes,
                      .fresh = true,
                      .ahead_step = ahead_step(pass)},
                     tile.rows, columns, count);
  }

  // out[rows] = weights x values
  void mix(const QueryTile& tile, Span slots, Rows out) const {
    constexpr int kColumns = 8;
    const int pass = 2 * tile.index + 1;
    const int vectors = padded / kLanes;
    for (int slot = slots.begin, end = 0; slot < slots.end; slot = end) {
      const int page = slot / kPageTokens;
      end = smaller(slots.end, (page + 1) * kPageTokens);
      const std::byte* values = planes.values(page);
      for (int first = 0; first < vectors; first += kColumns) {
        Column<Element> columns[kColumns];
        const int count = smaller(kColumns, vectors - first);
        for (int w = 0; w < count; ++w) {
          columns[w] = {reinterpret_cast<const Element*>(values) +
                            ((first + w) * kPageTokens + slot % kPageTokens) * kLanes,
                        ahead(page, pass, first + w, vectors)};
        }
        multiply_rows<S>({.a = tile.scores + slot,
                          .a_stride = kSegmentTokens,
                          .depth = end - slot,
                          .sums = out.data + first * kLanes,
                          .row_stride = out.stride,
                          .column_stride = kLanes,
                          .fresh = slot == slots.begin,
                          .ahead_step = ahead_step(pass)},
                         tile.rows, columns, count);
      }
    }
  }

  const SegmentView<S>& view;
  const Planes& planes;
  int padded = padded_head(view.queries.cache.head_size);
  int fetching_tiles = view.total() > kFloatRows<S> ? 2 : 1;
  std::size_t share = (view.queries.cache.values - view.queries.cache.keys) / fetching_tiles;
  std::size_t step = share / (kPageTokens / kLanes * padded);
};

template <typename S, typename Element>
struct FloatProducts {
  static constexpr int kRows = kFloatRows<S>;
  static constexpr int kBlockTokens = kLanes;

  void score(const QueryTile& tile, Span blocks) const {
    using F = Floats<S>;
    const int size = view.queries.cache.head_size;
    const Rows scaled{scratch, static_cast<std::size_t>(padded_head(size))};
    for (int r = 0; r < tile.rows; ++r) {
      const float* query = view.query(tile.first + r);
      for (int i = 0; i < size; i += kLanes) {
        (F::load_first(query + i, size - i) * F::all(view.queries.scale * kLog2E))
            .store(scaled.data + r * scaled.stride + i);
      }
    }
    planes.score(tile, blocks, scaled, size);
  }

  void mix(const QueryTile& tile, Span slots, Span /*blocks*/, Rows out) const {
    planes.mix(tile, slots, out);
  }

  const SegmentView<S>& view;
  float* scratch;
  FloatPlanes<S, Element, SegmentView<S>> planes{view, view};
};

}  // namespace nybble::cpu
