#pragma once

// Quantizes one panel. Floats and the two default types have loops of their own, since loading
// waits for them. See panel_blocks.h for how this is compiled.

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/half.h"
#include "quant/panel_blocks.h"
#include "quant/quantize_spans.h"

namespace nybble {
namespace {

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

template <bool kNibbles>
void encode_integers(const Block& block, const Lanes& extremes, std::byte* out) {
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

inline float quantize_panel(const DenseMatrix& source, Encoding encoding, const float* importance,
                            std::byte* panel) {
  const Codes codes = encoding.codes;
  const bool plain = encoding.group == kBlockColumns && encoding.offset == OffsetType::none &&
                     (codes == Codes::int8 || (codes == Codes::int4 && importance == nullptr));
  if (encoding.scale != ScaleType::none && !plain) {
    return quantize_spans(source, encoding, importance, panel);
  }
  const std::size_t stride = panel_layout(encoding, kBlockColumns).panel_bytes;
  float largest = 0;
  for (int column = 0; column < source.columns; column += kBlockColumns, panel += stride) {
    alignas(64) Block block;
    read_block(source, column, block);
    alignas(64) Lanes extremes = {};
    keep_extremes(block, kBlockColumns, extremes);
    largest = largest_magnitude(largest, extremes);
    if (codes == Codes::int4) encode_integers<true>(block, extremes, panel);
    if (codes == Codes::int8) encode_integers<false>(block, extremes, panel);
    if (codes == Codes::fp16) encode_floats(block, panel, [](float x) { return to_half(x); });
    if (codes == Codes::bf16) encode_floats(block, panel, [](float x) { return to_bfloat(x); });
    if (codes == Codes::f32) std::memcpy(panel, block, sizeof block);
  }
  return largest;
}

}  // namespace
}  // namespace nybble
