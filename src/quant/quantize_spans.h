#pragma once

// The quantizer of any encoding: fits each group of a span, rounds the scales and offsets to what a
// header holds, and then rounds the values under those. See panel_blocks.h for how this is
// compiled.

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/half.h"
#include "quant/codebooks.h"
#include "quant/group_fit.h"
#include "quant/planes.h"
#include "quant/span_header.h"

namespace nybble {
namespace {

template <typename Grid>
class SpanQuantizer {
 public:
  SpanQuantizer(const DenseMatrix& source, Encoding encoding, const float* importance, Grid grid)
      : values_(source, importance),
        encoding_(encoding),
        layout_(panel_layout(encoding, source.columns)),
        grid_(grid),
        bits_(code_bits(encoding.codes)),
        group_(layout_.span_blocks * kBlockColumns / layout_.span_groups),
        overshoots_(group_, importance != nullptr || encoding.sub_bits != 0) {}

  float run(std::byte* out) {
    const int span_columns = layout_.span_blocks * kBlockColumns;
    const int columns = layout_.blocks * kBlockColumns;
    for (int first = 0; first < columns; first += span_columns) {
      const int end = columns - first < span_columns ? columns : first + span_columns;
      for (int g = 0; g < layout_.span_groups; ++g) {
        const int start = first + g * group_;
        fits_[g] = {};
        if (start < end)
          fit({values_, start, end - start < group_ ? end - start : group_}, fits_[g]);
      }
      SpanHeader headers[kPanelRows];
      encoding_.sub_bits != 0 ? round_two_levels(headers) : round_one_level(headers);
      for (int r = 0; r < kPanelRows; ++r) write_header(encoding_, layout_, headers[r], r, out);
      out += layout_.header_bytes;
      for (int column = first; column < end; column += kBlockColumns, out += layout_.block_bytes) {
        values_.for_pieces(column, kBlockColumns, [&](const Lanes* x, const float*, int) {
          encode_block(x, column - first, out);
        });
      }
    }
    return largest_;
  }

 private:
  static constexpr bool kEven = std::is_same_v<Grid, EvenGrid>;

  void fit(const Group& group, GroupFit& best) {
    alignas(64) Lanes extremes = {};
    values_.for_pieces(group.first, group.count, [&](const Lanes* x, const float*, int count) {
      keep_extremes(x, count, extremes);
    });
    largest_ = largest_magnitude(largest_, extremes);
    if constexpr (kEven) {
      if (encoding_.offset != OffsetType::none) {
        const bool zero_point = encoding_.offset == OffsetType::zero_point;
        OffsetSearch search(group, grid_, zero_point || encoding_.sub_bits != 0);
        return zero_point ? search.through_zero(best) : search.search(overshoots_, best);
      }
    }
    if (encoding_.scale == ScaleType::power) {
      // Puts the extreme between 7 and 14, where the last level is 12.
      for (int r = 0; r < kPanelRows; ++r) {
        const auto bits = std::bit_cast<std::uint32_t>(extremes[r] / 7);
        best.scale[r] = greater(std::bit_cast<float>(bits & 0x7F800000U), 0x1p-126F);
      }
    } else if (bits_ == 8) {  // too fine to gain from a search
      for (int r = 0; r < kPanelRows; ++r) best.scale[r] = std::fabs(extremes[r]) / grid_.high;
    } else {
      // A table differs at its two ends, and all but the even grid are coarse there.
      constexpr bool kTable = !kEven && !std::is_same_v<Grid, FloatGrid>;
      const float step = kEven ? 1 : grid_.high / (bits_ == 6 ? 20.0F : 5.0F);
      const Overshoots overshoots = kTable ? Overshoots(group_, false) : overshoots_;
      fit_symmetric(group, grid_, extremes, overshoots, step, kTable, best);
    }
  }

  static float as_half(float x) { return from_half(to_half(x)); }
  static float inverse_or_zero(float x) { return std::fabs(x) > 1e-36F ? 1 / x : 0; }

  // These leave in fits_ what the header will stand for.
  void round_one_level(SpanHeader* headers) {
    GroupFit& fit = fits_[0];
    if (encoding_.scale == ScaleType::f16) {
      for (float& scale : fit.scale) scale = as_half(scale);
    }
    if (encoding_.offset == OffsetType::added) {
      for (float& offset : fit.offset) offset = as_half(offset);
    }
    for (int r = 0; r < kPanelRows; ++r) {
      headers[r].scale = fit.scale[r];
      headers[r].offset = fit.offset[r];
      if (encoding_.offset != OffsetType::zero_point) continue;
      headers[r].offset =
          nearest_whole(-fit.offset[r] * inverse_or_zero(fit.scale[r]), 0, grid_.high);
      fit.offset[r] = -headers[r].offset * fit.scale[r];
    }
  }

  void round_two_levels(SpanHeader* headers) {
    const int groups = layout_.span_groups;
    const bool offsets = encoding_.offset != OffsetType::none;
    const auto count = static_cast<float>(1 << encoding_.sub_bits);
    const EvenGrid subs = offsets ? EvenGrid{0, count - 1} : EvenGrid{-count / 2, count / 2 - 1};
    // Rounds one member of every group to a multiple of a shared f16.
    const auto share = [&](Lanes GroupFit::* member, float SpanHeader::* shared, int first_sub) {
      alignas(64) Lanes unit = {};
      for (int g = 0; g < groups; ++g) keep_extremes(&(fits_[g].*member), 1, unit);
      for (float& x : unit) x = as_half(x / (offsets ? subs.high : subs.low));
      for (int r = 0; r < kPanelRows; ++r) headers[r].*shared = unit[r];
      for (int g = 0; g < groups; ++g) {
        Lanes& values = fits_[g].*member;
        alignas(64) int whole[kPanelRows];
#pragma omp simd
        for (int r = 0; r < kPanelRows; ++r) {
          const float sub = subs.level(values[r] * inverse_or_zero(unit[r]));
          whole[r] = static_cast<int>(sub);
          values[r] = unit[r] * sub;
        }
        for (int r = 0; r < kPanelRows; ++r) {
          headers[r].subs[first_sub + g] = static_cast<std::int8_t>(whole[r]);
        }
      }
    };
    // An offset makes up for the rounding of its scale, so that the group's mean stays.
    const auto shift_offsets = [&](float sign, float most) {
      for (int g = 0; g < groups; ++g) {
        GroupFit& fit = fits_[g];
        for (int r = 0; r < kPanelRows; ++r) {
          fit.offset[r] = lesser(fit.offset[r] + sign * fit.scale[r] * fit.mean_level[r], most);
        }
      }
    };
    if (offsets) shift_offsets(1, 1e30F);
    share(&GroupFit::scale, &SpanHeader::scale, 0);
    if (!offsets) return;
    shift_offsets(-1, 0);
    share(&GroupFit::offset, &SpanHeader::offset, groups);
  }

  // `first` counts from the span's start.
  void encode_block(const Lanes* x, int first, std::byte* out) const {
    constexpr int kHalf = kBlockColumns / 2;
    const Grid grid = grid_;
    alignas(64) std::uint32_t codes[kBlockColumns][kPanelRows];
    for (int half = 0; half < kBlockColumns; half += kHalf) {
      const GroupFit& fit = fits_[(first + half) / group_];
      alignas(64) Lanes inverse;
      for (int r = 0; r < kPanelRows; ++r) inverse[r] = inverse_or_zero(fit.scale[r]);
      for (int k = half; k < half + kHalf; ++k) {
#pragma omp simd
        for (int r = 0; r < kPanelRows; ++r) {
          codes[k][r] = grid.code((x[k][r] - fit.offset[r]) * inverse[r]);
        }
      }
    }
    if (!kEven && bits_ == 8) {
      for (const auto& column : codes) {
        for (const std::uint32_t code : column) *out++ = static_cast<std::byte>(code);
      }
      return;
    }
    const Plane low = low_plane(bits_);
    const Plane high = high_plane(bits_);
    const std::uint32_t signs = bits_ == 8 ? kSignBits : 0;
    alignas(64) std::uint32_t words[8][kPanelRows] = {};
    for (int step = 0, k = 0; step < kBlockSteps; ++step, k += 4) {
      alignas(64) std::uint32_t four[kPanelRows];
      for (int r = 0; r < kPanelRows; ++r) {
        four[r] =
            (codes[k][r] | codes[k + 1][r] << 8 | codes[k + 2][r] << 16 | codes[k + 3][r] << 24) ^
            signs;
      }
      const auto insert = [&](Plane plane, int below) {
        std::uint32_t* word = words[word_of(plane, step)];
        for (int r = 0; r < kPanelRows; ++r) {
          word[r] |= (four[r] >> below & mask_of(plane)) << shift_of(plane, step);
        }
      };
      insert(low, 0);
      if (high.bits != 0) insert(high, low.bits);
    }
    std::memcpy(out, words, layout_.block_bytes);
  }

  SpanValues values_;
  GroupFit fits_[kMostSpanGroups];
  Encoding encoding_;
  PanelLayout layout_;
  Grid grid_;
  int bits_;
  int group_;
  Overshoots overshoots_;
  float largest_ = 0;
};

inline float quantize_spans(const DenseMatrix& source, Encoding encoding, const float* importance,
                            std::byte* panel) {
  const auto run = [&](auto grid) {
    return SpanQuantizer<decltype(grid)>(source, encoding, importance, grid).run(panel);
  };
  switch (encoding.codes) {
    case Codes::nf3:
      return run(TableGrid<8>(kNf3Levels));
    case Codes::nf4:
      return run(TableGrid<16>(kNf4Levels));
    case Codes::iq4:
      return run(TableGrid<16>(kIq4Levels));
    case Codes::e2m1:
      return run(FloatGrid(4, 1, 2, 12));
    case Codes::e2m3:
      return run(FloatGrid(6, 3, 8, 60));
    case Codes::e4m3:
      return run(FloatGrid(8, 3, 0x1p-6F, 448));
    case Codes::e5m2:
      return run(FloatGrid(8, 2, 0x1p-14F, 57344));
    default:
      break;
  }
  const auto count = static_cast<float>(1 << code_bits(encoding.codes));
  const float low = encoding.offset == OffsetType::none ? -count / 2 : 0;
  return run(EvenGrid{low, low + count - 1});
}

}  // namespace
}  // namespace nybble
