#pragma once

#include "backends/cpu/kernels/integer_tile.h"
#include "backends/cpu/kernels/unpack.h"

// Walks a unit's panels block by block, unpacking each for the tiles.

namespace nybble::cpu {

// The panels of a unit, and their sums as [panel][row][16].
struct Unit {
  const std::byte* panels[kUnitPanels];
  int count;
  float* sums;
  Encoding encoding;
  PanelLayout layout;
};

// The unit's panel count, rounded up to whole tiles. A panel that only pads a tile repeats another,
// and nothing reads its sums.
template <typename S>
constexpr int in_whole_tiles(int panels) {
  static_assert(kUnitPanels % S::kIntegerPanels == 0);
  return (panels + S::kIntegerPanels - 1) / S::kIntegerPanels * S::kIntegerPanels;
}

// A tile of two panels has its own two streams, fetched from further ahead. With two such tiles in
// turn, each load would hop between streams, and Zen 5 then draws up to a fifth less from memory.
template <typename S>
inline constexpr int kStreams = S::kIntegerPanels > 1 ? S::kIntegerPanels : kUnitPanels;

template <typename S>
NYBBLE_INLINE void prefetch_ahead(const std::byte* first, std::size_t bytes) {
  constexpr std::size_t kDistance = S::kIntegerPanels == 1 ? 640 : 4096;
  for (std::size_t line = 0; line < bytes; line += 64) prefetch(first + kDistance + line);
}

template <typename S, std::size_t kBytes>
NYBBLE_INLINE void prefetch_ahead(const std::byte* first) {
  NYBBLE_UNROLL
  for (std::size_t line = 0; line < kBytes; line += 64) prefetch_ahead<S>(first + line, 1);
}

// ---- Any encoding

// Calls body(codes, factors, block, a tile's first panel). The weights are read once and in order,
// so their fetch hides behind the work.
template <typename S, Format kFormat, typename Body>
NYBBLE_INLINE void for_blocks(const Unit& shared, const Body& body) {
  constexpr std::size_t kBlockBytes = kFormat.bits * kWordBytes;
  const Unit unit = shared;
  const typename S::Bytes table = table_of<S, kFormat>(unit.encoding.codes);
  const int factor_step = unit.encoding.sub_bits == 0 ? 0
                          : kFormat.how.halves        ? 2 * kLanes
                                                      : kLanes;
  SpanFactors factors[kUnitPanels];
  std::size_t at = 0;
  for (int block = 0; block < unit.layout.blocks;) {
    for (int p = 0; p < in_whole_tiles<S>(unit.count); ++p) {
      prefetch_ahead<S>(unit.panels[p] + at, unit.layout.header_bytes);
      read_header<S, kFormat>(unit.encoding, unit.layout, unit.panels[p] + at, factors[p]);
    }
    at += unit.layout.header_bytes;
    const int end = smaller(unit.layout.blocks, block + unit.layout.span_blocks);
    for (int factor = 0; block < end; ++block, at += kBlockBytes, factor += factor_step) {
      for (int p = 0; p < unit.count; p += S::kIntegerPanels) {
        PackedCodes<S, kFormat> codes{.table = table};
        Factors<S, float> own;
        NYBBLE_UNROLL
        for (int i = 0; i < S::kIntegerPanels; ++i) {
          // Or g++ keeps each load's offset in a register of its own, and spills them.
          codes.blocks[i] = &reloaded(unit.panels[p + i][at]);
          prefetch_ahead<S, kBlockBytes>(codes.blocks[i]);
          own.scales[i] = factors[p + i].scales + factor;
          own.offsets[i] = factors[p + i].offsets + factor;
        }
        body(codes, own, block, p);
      }
    }
  }
}

// One row: straight from the packed weights, at the speed of memory.
template <typename S, Format kFormat>
NYBBLE_NOINLINE void multiply_one(const Unit& unit, const CodeBlock* x) {
  float* sums = unit.sums;
  for_blocks<S, kFormat>(unit, [&](const auto& codes, auto factors, int b, int p) NYBBLE_LAMBDA {
    multiply_block<S, kFormat.how, 1>(codes, factors, x + b, sums + p * kLanes, 1);
  });
}

template <typename S, Format kFormat>
NYBBLE_NOINLINE void multiply_integers(const Unit& unit, const Band& band) {
  if (band.rows == 1) return multiply_one<S, kFormat>(unit, band.codes);
  UnpackedCodes<S> unpacked;
  for_blocks<S, kFormat>(unit, [&](const auto& codes, auto factors, int b, int p) NYBBLE_LAMBDA {
    NYBBLE_UNROLL
    for (int step = 0; step < kBlockSteps; ++step) {
      NYBBLE_UNROLL
      for (int part = 0; part < kTileParts<S>; ++part) {
        unpacked.bytes[step][part] = codes.at(step, part);
      }
    }
    multiply_unpacked<S, kFormat.how>(unpacked, factors, band.codes + b * band.rows, band.rows,
                                      unit.sums + p * band.rows * kLanes, band.rows);
  });
}

// ---- sym_int4 and sym_int8 in groups of 32, which are worth more code: a few rows need no
// unpacked copy, and with more the unpacking hides among the first tile's multiplies.

template <Format kFormat>
inline constexpr std::size_t kPlainBytes = kLanes * sizeof(Half) + kFormat.bits * kWordBytes;

template <typename S, Format kFormat>
struct UnpackingCodes {
  NYBBLE_INLINE typename S::Bytes at(int step, int part) const {
    return kept.bytes[step][part] = packed.at(step, part);
  }

  PackedCodes<S, kFormat> packed;
  UnpackedCodes<S>& kept;
};

// One block of a tile's panels, whose fetch goes on ahead of it.
template <typename S, Format kFormat>
struct PlainBlock {
  NYBBLE_INLINE PlainBlock(const std::byte* const* panels, int block) {
    NYBBLE_UNROLL
    for (int i = 0; i < S::kIntegerPanels; ++i) {
      const std::byte* span = panels[i] + block * kPlainBytes<kFormat>;
      prefetch_ahead<S, kPlainBytes<kFormat>>(span);
      codes.blocks[i] = span + kLanes * sizeof(Half);
      factors.scales[i] = reinterpret_cast<const Half*>(span);
    }
  }

  PackedCodes<S, kFormat> codes{};
  Factors<S, Half> factors{};
};

template <typename S, Format kFormat, int kRows>
NYBBLE_NOINLINE void multiply_plain_few(const Unit& unit, const CodeBlock* x) {
  const Unit local = unit;
  for (int b = 0; b < local.layout.blocks; ++b, x += kRows) {
    for (int p = 0; p < local.count; p += S::kIntegerPanels) {
      const PlainBlock<S, kFormat> block(local.panels + p, b);
      multiply_block<S, kFormat.how, kRows>(block.codes, block.factors, x,
                                            local.sums + p * kRows * kLanes, kRows);
    }
  }
}

template <typename S, Format kFormat>
NYBBLE_NOINLINE void multiply_plain_many(const Unit& unit, const CodeBlock* x, int rows) {
  constexpr int kTile = S::kIntegerRows;
  UnpackedCodes<S> unpacked;
  alignas(64) float scales[S::kIntegerPanels][kLanes];
  for (int b = 0; b < unit.layout.blocks; ++b, x += rows) {
    for (int p = 0; p < unit.count; p += S::kIntegerPanels) {
      const PlainBlock<S, kFormat> block(unit.panels + p, b);
      Factors<S, float> factors{};
      NYBBLE_UNROLL
      for (int i = 0; i < S::kIntegerPanels; ++i) {
        Floats<S>::load(block.factors.scales[i]).store(scales[i]);
        factors.scales[i] = scales[i];
      }
      float* sums = unit.sums + p * rows * kLanes;
      multiply_block<S, kFormat.how, kTile>(UnpackingCodes<S, kFormat>{block.codes, unpacked},
                                            factors, x, sums, rows);
      multiply_unpacked<S, kFormat.how>(unpacked, factors, x + kTile, rows - kTile,
                                        sums + kTile * kLanes, rows);
    }
  }
}

template <typename S, Format kFormat>
void multiply_symmetric(const Unit& unit, const Band& band) {
  if (unit.layout.span_blocks != 1) return multiply_integers<S, kFormat>(unit, band);
  if (band.rows > S::kIntegerRows) {
    return multiply_plain_many<S, kFormat>(unit, band.codes, band.rows);
  }
  with_count<S::kIntegerRows>(band.rows, [&](auto constant) NYBBLE_LAMBDA {
    multiply_plain_few<S, kFormat, decltype(constant)::kCount>(unit, band.codes);
  });
}

}  // namespace nybble::cpu
