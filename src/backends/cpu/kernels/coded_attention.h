#pragma once

#include <cmath>

#include "backends/cpu/cache_codes.h"
#include "backends/cpu/kernels/float_attention.h"

// Attention's two products, against a quantized cache; see cache_layout.h.

namespace nybble::cpu {

// 32 channels of a query, or its weights for 32 tokens, in 8 bits. Each 16 meet one tile.
struct CodedPair {
  std::int8_t codes[2 * kLanes];
  float scales[2];
  std::int32_t starts[2];  // for a query: what takes the centre off keys that are unsigned
};

// AVX2 adds a tile's products in two halves of 16 bits, each with one pair of bytes from every
// step. A code is at most 127, so the eight other factors may come to 258, less what rounding adds.
// Against a pair of bytes with a centre, each may be 64. Every instruction set keeps to these
// limits, and so rounds alike.
inline constexpr float kMostInEight = 254;
inline constexpr float kMostInOne = 64;

template <typename S>
void code_query(const float* channels, int count, float factor, CodedPair* out) {
  using F = Floats<S>;
  static constexpr float kFirstPairs[kLanes] = {1, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0};
  for (int first = 0; first < count; first += 2 * kLanes, ++out) {
    F scaled[2] = {F::all(0), F::all(0)};
    for (int half = 0; half < 2 && first + half * kLanes < count; ++half) {
      const F x = F::load(channels + first + half * kLanes);
      const F even = abs(x) * F::load(kFirstPairs);
      const F eight = max(F::all(even.sum()), F::all((abs(x) - even).sum()));
      const float scale = max(max(abs(x) * F::all(1 / kMostInOne), F::all(1e-30F)),
                              eight * F::all(1 / kMostInEight))
                              .largest();
      out->scales[half] = scale * factor;
      scaled[half] = x * F::all(1 / scale);
    }
    const PairSums sums = S::round_codes(scaled[0].part, scaled[1].part, out->codes);
    for (int half = 0; half < 2; ++half) {
      out->starts[half] = S::start_of(-128 * sums.of[half][0], -128 * sums.of[half][1]);
    }
  }
}

template <typename S>
void prepare(const Queries& queries, float* scratch) {
  const HeadCache& cache = queries.cache;
  if (!is_quantized(cache.type)) return;
  const Segment any;
  const SegmentView<S> view{queries, any};
  const int padded = padded_head(cache.head_size);
  for (int index = 0; index < view.total(); ++index) {
    const float* query = view.query(index);
    float* out = queries.prepared + index * prepared_query(cache.head_size);
    // A query that is not finite must spoil its scores, as it does against floats.
    const float factor = mix_without_exact(cache, query, scratch) ? queries.scale * kLog2E : NAN;
    if (cache.type == CacheType::fp8) {
      scale_values<S>(scratch, factor, padded, out);
    } else {
      code_query<S>(scratch, padded, factor, reinterpret_cast<CodedPair*>(out));
    }
    for (int i = 0; i < cache.exact; ++i) out[padded + i] = query[cache.exact_channels[i]] * factor;
  }
}

// What the quantized types share: prepared queries, the tokens' scales, and the exact channels.
template <typename S>
struct CodedView {
  using F = Floats<S>;

  NYBBLE_INLINE Rows prepared(const QueryTile& tile) const {
    const std::size_t stride = prepared_query(cache.head_size);
    return {view.queries.prepared + tile.first * stride, stride};
  }

  // Of the 16 tokens from `slot`, in the plane of keys or of values.
  NYBBLE_INLINE F scales(const std::byte* plane, int slot) const {
    return F::load(
        reinterpret_cast<const Bfloat*>(view.in_page(plane, slot / kPageTokens) + code_bytes) +
        slot % kPageTokens);
  }

  void apply_scales(const std::byte* plane, const QueryTile& tile, Span blocks) const {
    for (int slot = blocks.begin; slot < blocks.end; slot += kLanes) {
      const F factors = scales(plane, slot);
      float* row = tile.scores + slot;
      for (int r = 0; r < tile.rows; ++r, row += kSegmentTokens)
        (F::load(row) * factors).store(row);
    }
  }

  // Turns products with the keys' codes into scores.
  void finish_scores(const QueryTile& tile, Span blocks) const {
    apply_scales(cache.keys, tile, blocks);
    if (cache.exact == 0) return;
    Column<Half> columns[kSegmentTokens / kLanes];
    int count = 0;
    for (int slot = blocks.begin; slot < blocks.end; slot += kLanes) {
      const std::byte* exact = view.keys(slot / kPageTokens) + code_bytes + kScaleBytes;
      columns[count++] = {reinterpret_cast<const Half*>(exact) + slot % kPageTokens * cache.exact,
                          exact};
    }
    const Rows queries = prepared(tile);
    for (int first = 0, rows = 0; first < tile.rows; first += rows) {
      rows = next_tile(tile.rows - first, kFloatRows<S>);
      multiply_rows<S>({.a = queries.data + first * queries.stride + padded_head(cache.head_size),
                        .a_stride = queries.stride,
                        .depth = cache.exact,
                        .sums = tile.scores + first * kSegmentTokens + blocks.begin,
                        .row_stride = kSegmentTokens,
                        .column_stride = kLanes,
                        .fresh = false,
                        .ahead_step = 0},
                       rows, columns, count);
    }
  }

  const SegmentView<S>& view;
  const HeadCache& cache = view.queries.cache;
  std::size_t code_bytes = element_bytes(cache.type, cache.head_size);
};

// The segment is widened to f16 once, for all its queries.
template <typename S>
struct Fp8Products {
  static constexpr int kRows = kFloatRows<S>;
  static constexpr int kBlockTokens = kLanes;

  Fp8Products(const SegmentView<S>& view, float* scratch)
      : coded{view}, halves(reinterpret_cast<Half*>(scratch)), planes{view, *this} {
    const Span slots = view.seen_by_any(0, view.total());
    for (int page = slots.begin / kPageTokens; page * kPageTokens < slots.end; ++page) {
      widen(view.keys(page), plane(2 * page), coded.code_bytes);
      widen(view.values(page), plane(2 * page + 1), coded.code_bytes);
    }
  }

  // A plain loop, since the compiler knows how each instruction set widens.
  static NYBBLE_NOINLINE void widen(const std::byte* __restrict codes, Half* __restrict out,
                                    std::size_t count) {
    for (std::size_t first = 0; first < count; first += kTileBytes) {
      for (std::size_t i = 0; i < kTileBytes; ++i) {
        out[first + i].bits = fp8_as_half(static_cast<std::int8_t>(codes[first + i]));
      }
    }
  }

  NYBBLE_INLINE Half* plane(int index) const { return halves + index * coded.code_bytes; }
  NYBBLE_INLINE const std::byte* keys(int page) const {
    return reinterpret_cast<const std::byte*>(plane(2 * page));
  }
  NYBBLE_INLINE const std::byte* values(int page) const {
    return reinterpret_cast<const std::byte*>(plane(2 * page + 1));
  }

  void score(const QueryTile& tile, Span blocks) const {
    planes.score(tile, blocks, coded.prepared(tile), planes.padded);
    coded.finish_scores(tile, blocks);
  }

  void mix(const QueryTile& tile, Span slots, Span blocks, Rows out) const {
    coded.apply_scales(coded.cache.values, tile, blocks);
    planes.mix(tile, slots, out);
  }

  CodedView<S> coded;
  Half* halves;
  FloatPlanes<S, Half, Fp8Products> planes;
};

// A tile of the cache stays in registers while the queries go past it, so any number of them share
// its loading and unpacking. Its products add up exactly in integers.
template <typename S, bool kNibbles>
struct IntegerProducts {
  using F = Floats<S>;
  using Bytes = typename S::Bytes;
  static constexpr int kRows = kIntegerQueryTile;
  static constexpr int kBlockTokens = 2 * kLanes;
  static constexpr int kSteps = kTileBytes / kTileStepBytes;

  // x86 multiplies unsigned by signed bytes. The weights are never negative, so they can be the
  // unsigned ones against values. Against queries the keys are, with a centre of 128.
  static constexpr bool kMixedSigns = requires { S::kMultipliesMixedSigns; };
  using Dot = typename S::template Dot<!kMixedSigns>;

  struct Tile {
    Bytes at[kSteps][F::kParts];
  };

  // For dimensions from 16 `across`, of the block of tokens that starts at `block`.
  template <bool kKeys>
  static NYBBLE_INLINE Tile load_tile(const std::byte* block, int across) {
    const Bytes centre = S::broadcast_byte(kKeys && kMixedSigns ? -128 : 0);
    const std::byte* from = block + (kNibbles ? across / 2 : across) * kTileBytes;
    Tile tile;
    NYBBLE_UNROLL
    for (int i = 0; i < kSteps * F::kParts; ++i) {
      Bytes codes = S::load_bytes(from + i * 4 * S::kWidth);
      if constexpr (kNibbles) {
        if (across % 2 == 1) codes = S::shift_bytes(codes, -4);
        codes = S::look_up(S::differ(S::load_table(kNibbleLevels), centre),
                           S::both(codes, S::broadcast_byte(15)));
      } else if constexpr (kKeys && kMixedSigns) {
        codes = S::differ(codes, centre);
      }
      S::conceal(codes);
      tile.at[i / F::kParts][i % F::kParts] = codes;
    }
    return tile;
  }

  struct Dots {
    typename Dot::Sum part[F::kParts];
  };

  template <bool kKeys>
  static NYBBLE_INLINE Dots dot(const Tile& tile, const CodedPair& x, int half) {
    Dots dots;
    NYBBLE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const Bytes four = S::broadcast_four(x.codes + half * kLanes + 4 * step);
      NYBBLE_UNROLL
      for (int part = 0; part < F::kParts; ++part) {
        const Bytes& left = kKeys ? tile.at[step][part] : four;
        const Bytes& right = kKeys ? four : tile.at[step][part];
        typename Dot::Sum& sum = dots.part[part];
        if constexpr (!kKeys && requires { Dot::first(left, right); }) {
          sum = step == 0 ? Dot::first(left, right) : Dot::add(sum, left, right);
        } else {
          sum = Dot::add(step == 0 ? Dot::start(kKeys ? x.starts[half] : 0) : sum, left, right);
        }
      }
    }
    return dots;
  }

  // sums[r][16] += the tile times one half of x[r], whose rows are `x_stride` bytes apart. A row's
  // float steps come after the next row's products, or they would fill the queues while they wait.
  template <bool kKeys, bool kFresh>
  static NYBBLE_INLINE void multiply(const Tile& tile, const CodedPair* x, std::size_t x_stride,
                                     int half, int rows, Rows sums) {
    const auto finish = [&](const Dots& dots) NYBBLE_LAMBDA {
      const F products =
          F::each([&](int part) NYBBLE_LAMBDA { return Dot::finish(dots.part[part]); });
      const F scale = F::all(x->scales[half]);
      (kFresh ? products * scale : fma(products, scale, F::load(sums.data))).store(sums.data);
    };
    Dots waiting = dot<kKeys>(tile, *x, half);
    for (int r = 1; r < rows; ++r, sums.data += sums.stride) {
      const auto* next =
          reinterpret_cast<const CodedPair*>(reinterpret_cast<const std::byte*>(x) + x_stride);
      const Dots dots = dot<kKeys>(tile, *next, half);
      finish(waiting);
      waiting = dots;
      x = next;
    }
    finish(waiting);
  }

  // The first queries prefetch the same bytes of an upcoming page as they read of this one.
  NYBBLE_INLINE void fetch(const QueryTile& tile, int slot, std::size_t offset,
                           std::size_t bytes) const {
    const std::byte* upcoming = view.segment.upcoming[slot / kPageTokens];
    if (tile.index > 0 || upcoming == nullptr) return;
    for (std::size_t i = 0; i < bytes; i += 64) prefetch(upcoming + offset + i);
  }

  // Calls body(across, tile) for each 16 dimensions of the 16 tokens from `slot`.
  template <bool kKeys, typename Body>
  NYBBLE_INLINE void for_tiles(const QueryTile& tile, int slot, const Body& body) const {
    constexpr std::size_t kShare = kNibbles ? kTileBytes / 2 : kTileBytes;
    const std::size_t offset = (kKeys ? 0 : key_bytes) + slot % kPageTokens / kLanes * block_bytes;
    const std::byte* block = view.keys(slot / kPageTokens) + offset;
    if (slot % kPageTokens == 0) {
      fetch(tile, slot, offset + coded.code_bytes,
            kKeys ? key_bytes - coded.code_bytes : kScaleBytes);
    }
    for (int across = 0; across < vectors; ++across) {
      fetch(tile, slot, offset + across * kShare, kShare);
      body(across, load_tile<kKeys>(block, across));
    }
  }

  NYBBLE_NOINLINE void score(const QueryTile& tile, Span blocks) const {
    const Rows queries = coded.prepared(tile);
    const auto* pairs = reinterpret_cast<const CodedPair*>(queries.data);
    const std::size_t stride = sizeof(float) * queries.stride;
    const int rows = tile.rows;
    for (int slot = blocks.begin; slot < blocks.end; slot += kLanes) {
      const Rows sums{tile.scores + slot, kSegmentTokens};
      for_tiles<true>(tile, slot, [&](int across, const Tile& keys) NYBBLE_LAMBDA {
        if (across == 0) return multiply<true, true>(keys, pairs, stride, 0, rows, sums);
        multiply<true, false>(keys, pairs + across / 2, stride, across % 2, rows, sums);
      });
    }
    coded.finish_scores(tile, blocks);
  }

  // Rounds each 32 weights, times their values' scales, to codes of a fixed length as a vector.
  // Eight of them then come to at most the square root of 8 times that.
  NYBBLE_INLINE void code_weights(const QueryTile& tile, Span blocks, CodedPair* out) const {
    constexpr float kLength = kMostInEight / 2.83F;
    const F least = F::all(1e-18F);  // whose square is not yet denormal, and so slow
    for (int slot = blocks.begin; slot < blocks.end; slot += kBlockTokens) {
      const F low_scales = coded.scales(coded.cache.values, slot);
      const F high_scales = coded.scales(coded.cache.values, slot + kLanes);
      float squares[kLanes] = {};
      for (int r = 0; r < tile.rows; ++r) {
        const float* weights = tile.scores + r * kSegmentTokens + slot;
        const F low = max(F::load(weights) * low_scales, least);
        const F high = max(F::load(weights + kLanes) * high_scales, least);
        squares[r] = fma(low, low, high * high).sum();
      }
      float steps[kLanes];
      float inverses[kLanes];
      const F step = square_root(max(F::load(squares), least * least)) * F::all(1 / kLength);
      step.store(steps);
      (F::all(1) / step).store(inverses);
      for (int r = 0; r < tile.rows; ++r) {
        const float* weights = tile.scores + r * kSegmentTokens + slot;
        const F low = F::load(weights) * low_scales * F::all(inverses[r]);
        const F high = F::load(weights + kLanes) * high_scales * F::all(inverses[r]);
        CodedPair& pair = out[slot / kBlockTokens * kRows + r];
        S::round_codes(low.part, high.part, pair.codes);
        pair.scales[0] = pair.scales[1] = steps[r];
      }
    }
  }

  NYBBLE_NOINLINE void mix(const QueryTile& tile, Span /*slots*/, Span blocks, Rows out) const {
    auto* weights = reinterpret_cast<CodedPair*>(scratch);
    const int rows = tile.rows;
    code_weights(tile, blocks, weights);
    for (int r = 0; r < rows; ++r) {
      for (int i = 0; i < vectors; ++i) F::all(0).store(out.data + r * out.stride + i * kLanes);
    }
    for (int slot = blocks.begin; slot < blocks.end; slot += kLanes) {
      for_tiles<false>(tile, slot, [&](int across, const Tile& values) NYBBLE_LAMBDA {
        multiply<false, false>(values, weights + slot / kBlockTokens * kRows, sizeof(CodedPair),
                               slot / kLanes % 2, rows, {out.data + across * kLanes, out.stride});
      });
    }
  }

  const SegmentView<S>& view;
  float* scratch;
  CodedView<S> coded{view};
  int vectors = padded_head(coded.cache.head_size) / kLanes;
  std::size_t key_bytes = coded.cache.values - coded.cache.keys;
  std::size_t block_bytes = coded.code_bytes / (kPageTokens / kLanes);
};

}  // namespace nybble::cpu
