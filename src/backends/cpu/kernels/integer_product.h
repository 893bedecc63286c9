#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/lanes.h"
#include "quant/planes.h"

namespace nybble::cpu {

template <typename S>
void quantize(const float* x, int columns, CodeBlock* out, std::size_t stride) {
  using F = Floats<S>;
  for (int first = 0; first < columns; first += kBlockColumns, out += stride) {
    const int left = columns - first;
    const F low = F::load_first(x + first, left);
    const F high = left > kLanes ? F::load_first(x + first + kLanes, left - kLanes) : F::all(0);
    const float largest = max(abs(low), abs(high)).largest();
    const F inverse = F::all(largest > 1e-30F ? 127 / largest : 0);
    const F scaled[2] = {low * inverse, high * inverse};
    out->offset = S::round_codes(scaled[0].part, scaled[1].part, out->codes);
    out->scale = largest * (1.0F / 127);
  }
}

// A block's codes as they lie in the matrix: step s is columns 4 s to 4 s + 3 of all 16 rows.
template <typename S, Encoding kEncoding>
struct PackedBlock {
  NYBBLE_INLINE typename S::Bytes codes(int step, int part) const {
    const std::byte* first = block + 2 * kPanelRows + 4 * S::kWidth * part;
    if constexpr (kEncoding == Encoding::sym_int8) {
      return S::load_bytes(first + 64 * step);
    } else {
      const typename S::Bytes pairs = S::load_bytes(first + 64 * (step / 2));
      return step % 2 == 0 ? S::low_nibbles(pairs) : S::high_nibbles(pairs);
    }
  }
  NYBBLE_INLINE typename S::Float scales(int part) const {
    return S::load(reinterpret_cast<const Half*>(block) + S::kWidth * part);
  }

  const std::byte* block;
};

// The same, unpacked once for all the tiles of a band.
template <typename S>
struct UnpackedBlock {
  NYBBLE_INLINE typename S::Bytes codes(int step, int part) const { return bytes[step][part]; }
  NYBBLE_INLINE typename S::Float scales(int part) const { return floats[part]; }

  typename S::Bytes bytes[kBlockSteps][Floats<S>::kParts];
  typename S::Float floats[Floats<S>::kParts];
};

// The first tile reads through this, so that the unpacking hides among its multiplies.
template <typename S, Encoding kEncoding>
struct UnpackingBlock {
  NYBBLE_INLINE typename S::Bytes codes(int step, int part) const {
    return kept.bytes[step][part] = packed.codes(step, part);
  }
  NYBBLE_INLINE typename S::Float scales(int part) const {
    return kept.floats[part] = packed.scales(part);
  }

  PackedBlock<S, kEncoding> packed;
  UnpackedBlock<S>& kept;
};

// A trait may order the instructions for a whole panel itself.
template <typename Dot, typename Sum, typename Bytes, int kParts>
NYBBLE_INLINE void add_products(Sum (&sums)[kParts], const Bytes (&weights)[kParts],
                                const Bytes& four) {
  if constexpr (requires { Dot::add_panel(sums, weights, four); }) {
    Dot::add_panel(sums, weights, four);
  } else {
    NYBBLE_UNROLL
    for (int part = 0; part < kParts; ++part)
      sums[part] = Dot::add(sums[part], weights[part], four);
  }
}

// sums[r][16] += one block of weights times x[r]. The block's products add up exactly in integers,
// so the one float step per block is the same for any kRows.
template <typename S, Encoding kEncoding, int kRows, typename Block>
NYBBLE_INLINE void multiply_block(const Block& block, const CodeBlock* x, float* sums) {
  using Dot = typename S::template Dot<kEncoding>;
  constexpr int kParts = Floats<S>::kParts;
  typename Dot::Sum dots[kRows][kParts];
  NYBBLE_UNROLL
  for (int step = 0; step < kBlockSteps; ++step) {
    typename S::Bytes weights[kParts];
    NYBBLE_UNROLL
    for (int part = 0; part < kParts; ++part) weights[part] = block.codes(step, part);
    NYBBLE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      NYBBLE_UNROLL
      for (int part = 0; part < kParts; ++part) {
        if (step == 0) dots[r][part] = Dot::start(x[r].offset);
      }
      add_products<Dot>(dots[r], weights, S::broadcast_four(x[r].codes + 4 * step));
    }
  }
  typename S::Float scales[kParts];
  NYBBLE_UNROLL
  for (int part = 0; part < kParts; ++part) scales[part] = block.scales(part);
  NYBBLE_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const typename S::Float scale = S::broadcast(x[r].scale);
    NYBBLE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      float* sum = sums + r * kLanes + part * S::kWidth;
      S::store(sum,
               S::fma(Dot::finish(dots[r][part]), S::multiply(scales[part], scale), S::load(sum)));
    }
  }
}

// The panels of a unit, and their sums as [panel][row][16].
struct Unit {
  const std::byte* panels[kUnitPanels];
  int count;
  float* sums;
};

template <Encoding kEncoding>
inline constexpr std::size_t kBlockBytes = kEncoding == Encoding::sym_int4 ? 288 : 544;

template <typename S, Encoding kEncoding>
NYBBLE_INLINE void prefetch_ahead(const std::byte* block) {
  constexpr std::size_t kDistance = 640;
  NYBBLE_UNROLL
  for (std::size_t line = 0; line < kBlockBytes<kEncoding>; line += 64) {
    prefetch(block + kDistance + line);
  }
}

// One tile's worth of rows: straight from the packed weights, at the speed of memory.
template <typename S, Encoding kEncoding, int kRows>
NYBBLE_NOINLINE void multiply_few(const Unit& unit, const CodeBlock* x, int blocks) {
  const Unit local = unit;
  for (int b = 0; b < blocks; ++b, x += kRows) {
    for (int p = 0; p < local.count; ++p) {
      const std::byte* block = local.panels[p] + b * kBlockBytes<kEncoding>;
      prefetch_ahead<S, kEncoding>(block);
      multiply_block<S, kEncoding, kRows>(PackedBlock<S, kEncoding>{block}, x,
                                          local.sums + p * kRows * kLanes);
    }
  }
}

template <typename S, Encoding kEncoding, int kRows>
NYBBLE_NOINLINE void multiply_last_tile(const UnpackedBlock<S>& block, const CodeBlock* x,
                                        float* sums) {
  multiply_block<S, kEncoding, kRows>(block, x, sums);
}

// More rows. The weights are still read once and in order, so their fetch hides behind the work.
template <typename S, Encoding kEncoding>
NYBBLE_NOINLINE void multiply_many(const Unit& unit, const CodeBlock* x, int rows, int blocks) {
  constexpr int kTile = S::kIntegerRows;
  UnpackedBlock<S> unpacked;
  for (int b = 0; b < blocks; ++b, x += rows) {
    float* sums = unit.sums;
    for (int p = 0; p < unit.count; ++p) {
      const std::byte* block = unit.panels[p] + b * kBlockBytes<kEncoding>;
      prefetch_ahead<S, kEncoding>(block);
      multiply_block<S, kEncoding, kTile>(UnpackingBlock<S, kEncoding>{{block}, unpacked}, x, sums);
      const CodeBlock* next = x + kTile;
      for (sums += kTile * kLanes; x + rows - next >= kTile;
           next += kTile, sums += kTile * kLanes) {
        multiply_block<S, kEncoding, kTile>(reloaded(unpacked), next, sums);
      }
      const int left = static_cast<int>(x + rows - next);
      if (left == 0) continue;
      with_count<kTile - 1>(left, [&](auto constant) NYBBLE_LAMBDA {
        multiply_last_tile<S, kEncoding, decltype(constant)::kCount>(unpacked, next, sums);
      });
      sums += left * kLanes;
    }
  }
}

template <typename S, Encoding kEncoding>
void multiply_integers(const Unit& unit, const Band& band, int blocks) {
  if (band.rows > S::kIntegerRows) {
    return multiply_many<S, kEncoding>(unit, band.codes, band.rows, blocks);
  }
  with_count<S::kIntegerRows>(band.rows, [&](auto constant) NYBBLE_LAMBDA {
    multiply_few<S, kEncoding, decltype(constant)::kCount>(unit, band.codes, blocks);
  });
}

}  // namespace nybble::cpu
