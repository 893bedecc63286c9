#pragma once

// What the quantizers work on. They are compiled once for each instruction set; hence the internal
// linkage. Their inner loops run across a panel's 16 rows with no dependence between them, so they
// vectorize as written and give the same bits at any vector width.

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
                Lanes* block) {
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
void read_block(const DenseMatrix& source, int first_column, Lanes* block) {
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
  if (whole) {
    for (int r = 0; r < kPanelRows; ++r) {
#pragma GCC unroll 32
      for (int k = 0; k < kBlockColumns; ++k) {
        block[k][r] = read_element<kType>(corner + r * row_bytes + k * column_bytes);
      }
    }
    return;
  }
  for (int k = 0; k < kBlockColumns; ++k) {
    for (int r = 0; r < kPanelRows; ++r) {
      const bool inside = r < source.rows && k < columns;
      block[k][r] = inside ? read_element<kType>(corner + r * row_bytes + k * column_bytes) : 0;
    }
  }
}

inline void read_block(const DenseMatrix& source, int first_column, Lanes* block) {
  if (source.type == FloatType::f32) read_block<FloatType::f32>(source, first_column, block);
  if (source.type == FloatType::f16) read_block<FloatType::f16>(source, first_column, block);
  if (source.type == FloatType::bf16) read_block<FloatType::bf16>(source, first_column, block);
}

// Per row, keeps the value farthest from zero. Bits are compared, so a NaN wins and gets noticed.
inline void keep_extremes(const Lanes* columns, int count, Lanes& extremes) {
  alignas(64) std::uint32_t best[kPanelRows];
  const auto sign_last = [](float x) {
    const auto bits = std::bit_cast<std::uint32_t>(x);
    return bits << 1 | bits >> 31;
  };
  for (int r = 0; r < kPanelRows; ++r) best[r] = sign_last(extremes[r]);
  for (int k = 0; k < count; ++k) {
#pragma omp simd
    for (int r = 0; r < kPanelRows; ++r) {
      const std::uint32_t bits = sign_last(columns[k][r]);
      best[r] = bits > best[r] ? bits : best[r];
    }
  }
  for (int r = 0; r < kPanelRows; ++r) {
    extremes[r] = std::bit_cast<float>(best[r] >> 1 | best[r] << 31);
  }
}

// The largest of the magnitudes, likewise.
inline float largest_magnitude(float so_far, const Lanes& values) {
  auto largest = std::bit_cast<std::uint32_t>(so_far);
  for (const float value : values) {
    const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFFU;
    largest = magnitude > largest ? magnitude : largest;
  }
  return std::bit_cast<float>(largest);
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

}  // namespace
}  // namespace nybble
