#pragma once

// The quantizers, compiled once for each instruction set; hence the internal linkage. The inner
// loops run across a panel's 16 rows with no dependence between them, so they vectorize as written
// and give the same bits at any vector width.

#include <bit>
#include <cmath>
#include <cstdint>

#include "base/half.h"
#include "base/prefetch.h"
#include "base/unaligned.h"
#include "quant/dense.h"
#include "quant/encoding.h"

namespace nybble {
namespace {

using Lanes = float[kPanelRows];
using Block = Lanes[kBlockColumns];  // column by row

template <FloatType kType>
float read_element(const std::byte* address) {
  if constexpr (kType == FloatType::f32) return load_unaligned<float>(address);
  const auto bits = load_unaligned<std::uint16_t>(address);
  return kType == FloatType::f16 ? from_half(bits) : from_bfloat(bits);
}

// Whole blocks of 16-bit rows, the usual case: transposing pairs halves the scalar moves.
template <FloatType kType>
void read_pairs(const std::byte* corner, std::size_t row_bytes, const std::byte* upcoming,
                Block& block) {
  alignas(64) std::uint32_t pairs[kBlockColumns / 2][kPanelRows];
  for (int r = 0; r < kPanelRows; ++r) {
    prefetch(upcoming + r * 64);
    for (int pair = 0; pair < kBlockColumns / 2; ++pair) {
      pairs[pair][r] = load_unaligned<std::uint32_t>(corner + r * row_bytes + 4 * pair);
    }
  }
  for (int pair = 0; pair < kBlockColumns / 2; ++pair) {
#pragma omp simd
    for (int r = 0; r < kPanelRows; ++r) {
      const std::uint32_t bits = pairs[pair][r];
      if constexpr (kType == FloatType::f16) {
        block[2 * pair][r] = from_half(static_cast<std::uint16_t>(bits));
        block[2 * pair + 1][r] = from_half(static_cast<std::uint16_t>(bits >> 16));
      } else {
        block[2 * pair][r] = std::bit_cast<float>(bits << 16);
        block[2 * pair + 1][r] = std::bit_cast<float>(bits & 0xFFFF0000U);
      }
    }
  }
}

template <FloatType kType>
void read_block(const DenseMatrix& source, int first_column, Block& block) {
  constexpr std::size_t kSize = float_bytes(kType);
  const std::size_t row_bytes = source.row_stride * kSize;
  const std::size_t column_bytes = source.column_stride * kSize;
  const std::byte* corner = source.data + first_column * column_bytes;
  const int columns = source.columns - first_column;
  const bool whole = source.rows == kPanelRows && columns >= kBlockColumns;
  if (whole && column_bytes == 2) {
    // Sixteen short rows defeat the processor's own prefetcher, so the next panel is fetched in
    // order.
    const std::byte* upcoming =
        source.data + kPanelRows * (row_bytes + first_column * column_bytes);
    return read_pairs<kType>(corner, row_bytes, upcoming, block);
  }
  for (int k = 0; k < kBlockColumns; ++k) {
    for (int r = 0; r < kPanelRows; ++r) {
      const bool inside = whole || (r < source.rows && k < columns);
      block[k][r] = inside ? read_element<kType>(corner + r * row_bytes + k * column_bytes) : 0;
    }
  }
}

// Per row, the value farthest from zero. Bits are compared, so a NaN wins and gets noticed.
inline void find_extremes(const Block& block, Lanes& extremes) {
  alignas(64) std::uint32_t best[kPanelRows] = {};
  for (const Lanes& column : block) {
#pragma omp simd
    for (int r = 0; r < kPanelRows; ++r) {
      const auto bits = std::bit_cast<std::uint32_t>(column[r]);
      const std::uint32_t sign_last = bits << 1 | bits >> 31;
      best[r] = sign_last > best[r] ? sign_last : best[r];
    }
  }
  for (int r = 0; r < kPanelRows; ++r) {
    extremes[r] = std::bit_cast<float>(best[r] >> 1 | best[r] << 31);
  }
}

// x rounded to a whole number in [low, high], plus 1.5 * 2^23, which leaves it in the low bits.
inline constexpr float kRounder = 12582912.0F;
inline std::int32_t rounded_bits(float x, int low, int high) {
  const auto zero = std::bit_cast<std::int32_t>(kRounder);
  const auto bits = std::bit_cast<std::int32_t>(x + kRounder);
  const std::int32_t raised = bits > zero + low ? bits : zero + low;
  return raised < zero + high ? raised : zero + high;
}

// Keeps the reciprocal of an empty group's scale finite.
inline float reciprocal(float x) { return 1 / (x + std::copysign(1e-30F, x)); }

// Rounds a row's values to the grid that puts its extreme on a given code, and fits a scale to
// those codes by least squares.
template <int kTenthsOfCode>
struct GridFit {
  explicit GridFit(float inverse_extreme) : inverse(kTenthsOfCode / 10.0F * inverse_extreme) {}

  void add(float x) {
    constexpr bool kClips = kTenthsOfCode < -74;
    const float scaled = x * inverse;
    const float rounded =
        kClips ? std::bit_cast<float>(rounded_bits(scaled, -8, 7)) : scaled + kRounder;
    const float code = rounded - kRounder;
    products += code * x;
    squares += code * code;
  }

  // `gain` is how much of the squared values the codes explain.
  void keep_if_better(float& best_scale, float& best_gain) const {
    const float scale = products / (squares + 1e-20F);
    const float gain = scale * products;
    best_scale = gain > best_gain ? scale : best_scale;
    best_gain = gain > best_gain ? gain : best_gain;
  }

  float inverse;
  float products = 0;
  float squares = 0;
};

// The best of three grids. The first is plain rounding's, as in Q4_0.
inline void search_int4_scales(const Block& block, const Lanes& extremes, Lanes& scales) {
  for (int r = 0; r < kPanelRows; ++r) {
    const float inverse = reciprocal(extremes[r]);
    GridFit<-80> plain(inverse);
    GridFit<-86> finer(inverse);
    GridFit<-73> coarser(inverse);
#pragma GCC unroll 32  // leaves the rows as the innermost loop
    for (int k = 0; k < kBlockColumns; ++k) {
      plain.add(block[k][r]);
      finer.add(block[k][r]);
      coarser.add(block[k][r]);
    }
    float scale = 0;
    float gain = 0;
    plain.keep_if_better(scale, gain);
    finer.keep_if_better(scale, gain);
    coarser.keep_if_better(scale, gain);
    scales[r] = scale;
  }
}

template <Encoding kEncoding>
void encode_integers(const Block& block, const Lanes& extremes, std::byte* out) {
  constexpr bool kNibbles = kEncoding == Encoding::sym_int4;
  alignas(64) Lanes scales;
  if constexpr (kNibbles) {
    search_int4_scales(block, extremes, scales);
  } else {
    for (int r = 0; r < kPanelRows; ++r) scales[r] = std::fabs(extremes[r]) / 127;
  }
  alignas(64) Lanes inverse;
  alignas(64) std::uint16_t halves[kPanelRows];
#pragma omp simd
  for (int r = 0; r < kPanelRows; ++r) {
    halves[r] = to_half(scales[r]);
    const float scale = from_half(halves[r]);
    inverse[r] = scale / (scale * scale + 1e-30F);  // 0 where the scale is
  }
  std::memcpy(out, halves, sizeof halves);

  constexpr int kChunkColumns = kNibbles ? 8 : 4;
  for (int chunk = 0; chunk < kBlockColumns / kChunkColumns; ++chunk) {
    alignas(64) std::uint32_t words[kPanelRows] = {};
    for (int j = 0; j < kChunkColumns; ++j) {
      const Lanes& column = block[chunk * kChunkColumns + j];
#pragma omp simd
      for (int r = 0; r < kPanelRows; ++r) {
        const float x = column[r] * inverse[r];
        const int code =
            kNibbles ? (rounded_bits(x, -8, 7) + 8) & 15 : rounded_bits(x, -127, 127) & 255;
        words[r] |= static_cast<std::uint32_t>(code) << (8 * (j % 4) + (j & 4));
      }
    }
    std::memcpy(out + sizeof halves + chunk * sizeof words, words, sizeof words);
  }
}

template <typename Narrow>
void encode_floats(const Block& block, std::byte* out, Narrow narrow) {
  for (const Lanes& column : block) {
    alignas(64) std::uint16_t narrowed[kPanelRows];
#pragma omp simd
    for (int r = 0; r < kPanelRows; ++r) narrowed[r] = narrow(column[r]);
    std::memcpy(out, narrowed, sizeof narrowed);
    out += sizeof narrowed;
  }
}

inline float quantize_panel(const DenseMatrix& source, Encoding encoding,
                            const float* /*importance*/, std::byte* panel) {
  const std::size_t stride = panel_layout(encoding, kBlockColumns).panel_bytes;
  std::uint32_t largest = 0;
  for (int column = 0; column < source.columns; column += kBlockColumns) {
    alignas(64) Block block;
    if (source.type == FloatType::f32) read_block<FloatType::f32>(source, column, block);
    if (source.type == FloatType::f16) read_block<FloatType::f16>(source, column, block);
    if (source.type == FloatType::bf16) read_block<FloatType::bf16>(source, column, block);
    alignas(64) Lanes extremes;
    find_extremes(block, extremes);
    for (const float extreme : extremes) {
      const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(extreme) & 0x7FFFFFFFU;
      largest = magnitude > largest ? magnitude : largest;
    }
    switch (encoding.codes) {
      case Codes::int4:
        encode_integers<Encoding::sym_int4>(block, extremes, panel);
        break;
      case Codes::int8:
        encode_integers<Encoding::sym_int8>(block, extremes, panel);
        break;
      case Codes::fp16:
        encode_floats(block, panel, [](float x) { return to_half(x); });
        break;
      case Codes::bf16:
        encode_floats(block, panel, [](float x) { return to_bfloat(x); });
        break;
      case Codes::f32:
        std::memcpy(panel, block, sizeof block);
        break;
      default:
        break;
    }
    panel += stride;
  }
  return std::bit_cast<float>(largest);
}

}  // namespace
}  // namespace nybble
