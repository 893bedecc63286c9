#pragma once

// Finds the scale and offset of one group, for 16 rows at once. It rounds the group to a few grids,
// fits each result by weighted least squares, and keeps the one that errs least. See
// panel_blocks.h for how this is compiled.

#include "quant/grids.h"
#include "quant/panel_blocks.h"

namespace nybble {
namespace {

// Columns of a panel, with how much each one's error counts. Up to 256 are held; a longer span is
// read again for each pass.
class SpanValues {
 public:
  SpanValues(const DenseMatrix& source, const float* importance)
      : source_(source), importance_(importance) {
    for (int k = 0; importance != nullptr && k < source.columns; ++k) {
      most_important_ = greater(importance[k], most_important_);
    }
  }

  // Calls body(columns, weights, count) on pieces that cover the `count` columns from `first` on.
  template <typename Body>
  void for_pieces(int first, int count, const Body& body) {
    for (const int end = first + count; first < end;) {
      const int inside = first % kTwoLevelColumns;
      if (first - inside != held_) hold(first - inside);
      const int left = kTwoLevelColumns - inside;
      const int piece = end - first < left ? end - first : left;
      body(columns_ + inside, weights_ + inside, piece);
      first += piece;
    }
  }

 private:
  void hold(int first) {
    held_ = first;
    for (int k = 0; k < kTwoLevelColumns && first + k < source_.columns; k += kBlockColumns) {
      read_block(source_, first + k, columns_ + k);
    }
    // A column that the calibration never saw still counts a little. Padding does not.
    for (int k = 0; k < kTwoLevelColumns; ++k) {
      weights_[k] = first + k >= source_.columns ? 0
                    : importance_ == nullptr
                        ? 1
                        : greater(importance_[first + k] / most_important_, 1e-7F);
    }
  }

  alignas(64) Lanes columns_[kTwoLevelColumns];
  float weights_[kTwoLevelColumns];
  const DenseMatrix& source_;
  const float* importance_;
  float most_important_ = 1e-30F;
  int held_ = -1;
};

struct GroupFit {
  alignas(64) Lanes scale = {};
  Lanes offset = {};
  Lanes mean_level = {};
  Lanes gain = {};  // how much of the squared values it explains
};

// How far past the last level to put a group's extreme, in steps. Larger groups gain from clipping
// more.
struct Overshoots {
  Overshoots(int columns, bool thorough) {
    const auto add = [&](float value) { steps[count++] = value; };
    add(0), add(0.6F), add(-0.7F);
    if (thorough) add(0.3F), add(-0.35F);
    if (thorough || columns > 32) add(1.2F);
    if (columns > 64) add(2);
    if (columns > 256) add(3);
  }

  float steps[8] = {};
  int count = 0;
};

struct Group {
  SpanValues& values;
  int first;
  int count;
};

template <typename Grid>
void try_scale(const Group& group, const Grid& shared, const Lanes& inverse, GroupFit& best) {
  const Grid grid = shared;
  alignas(64) Lanes products = {};
  alignas(64) Lanes squares = {};
  group.values.for_pieces(group.first, group.count, [&](const Lanes* x, const float* w, int count) {
    for (int k = 0; k < count; ++k) {
#pragma omp simd
      for (int r = 0; r < kPanelRows; ++r) {
        const float level = grid.level(x[k][r] * inverse[r]);
        products[r] += w[k] * level * x[k][r];
        squares[r] += w[k] * level * level;
      }
    }
  });
#pragma omp simd
  for (int r = 0; r < kPanelRows; ++r) {
    const float scale = products[r] / (squares[r] + 1e-30F);
    const float gain = scale * products[r];
    best.scale[r] = gain > best.gain[r] ? scale : best.scale[r];
    best.gain[r] = greater(gain, best.gain[r]);
  }
}

// `step` is the size of an overshoot of 1, in levels.
template <typename Grid>
void fit_symmetric(const Group& group, const Grid& grid, const Lanes& extremes,
                   const Overshoots& overshoots, float step, bool both_ends, GroupFit& best) {
  const auto try_end = [&](float end) {
    alignas(64) Lanes inverse;
    for (int r = 0; r < kPanelRows; ++r) inverse[r] = end * reciprocal(extremes[r]);
    try_scale(group, grid, inverse, best);
  };
  for (int i = 0; i < overshoots.count; ++i) {
    try_end(grid.low - step * overshoots.steps[i]);
    if (both_ends) try_end(grid.high + step * overshoots.steps[i]);
  }
}

class OffsetSearch {
 public:
  // With `below_zero`, the lowest level is never above 0.
  OffsetSearch(const Group& group, EvenGrid grid, bool below_zero)
      : group_(group), grid_(grid), below_zero_(below_zero) {
    for (int r = 0; r < kPanelRows; ++r) {
      lowest_[r] = below_zero ? 0 : 1e30F;
      highest_[r] = -lowest_[r];
    }
    group.values.for_pieces(group.first, group.count,
                            [&](const Lanes* x, const float* w, int count) {
                              for (int k = 0; k < count && w[k] != 0; ++k) {
                                weight_ += w[k];
#pragma omp simd
                                for (int r = 0; r < kPanelRows; ++r) {
                                  lowest_[r] = lesser(x[k][r], lowest_[r]);
                                  highest_[r] = greater(x[k][r], highest_[r]);
                                  mean_[r] += w[k] * x[k][r];
                                }
                              }
                            });
    weight_ += 1e-30F;
    for (float& sum : mean_) sum /= weight_;
  }

  // Spreads the levels evenly over the group's range.
  void plain(GroupFit& fit) const {
    for (int r = 0; r < kPanelRows; ++r) {
      fit.scale[r] = (highest_[r] - lowest_[r]) / grid_.high;
      fit.offset[r] = lowest_[r];
    }
  }

  // The same with 0 in the range, where a zero point must lie.
  void through_zero(GroupFit& fit) {
    for (float& highest : highest_) highest = greater(highest, 0);
    plain(fit);
  }

  void search(const Overshoots& overshoots, GroupFit& best) const {
    plain(best);
    for (float& gain : best.gain) gain = -1e30F;
    alignas(64) Lanes inverse;
    alignas(64) Lanes origin;
    for (int i = 0; i < overshoots.count; ++i) {
      const float overshoot = overshoots.steps[i];
      for (int r = 0; r < kPanelRows; ++r) {
        inverse[r] = (grid_.high + overshoot) * reciprocal(highest_[r] - lowest_[r]);
        origin[r] = -lowest_[r] * inverse[r] - overshoot / 2;
      }
      try_grid(inverse, origin, best);
    }
    for (int r = 0; r < kPanelRows; ++r) {  // once more, from the best fit
      inverse[r] = reciprocal(best.scale[r]);
      origin[r] = -best.offset[r] * inverse[r];
    }
    try_grid(inverse, origin, best);
  }

 private:
  // Values and levels are taken from their middles, so that the sums keep their precision.
  void try_grid(const Lanes& inverse, const Lanes& origin, GroupFit& best) const {
    const EvenGrid grid = grid_;
    const float middle = grid.high / 2;
    alignas(64) Lanes levels = {};
    alignas(64) Lanes squares = {};
    alignas(64) Lanes products = {};
    group_.values.for_pieces(
        group_.first, group_.count, [&](const Lanes* x, const float* w, int count) {
          for (int k = 0; k < count; ++k) {
#pragma omp simd
            for (int r = 0; r < kPanelRows; ++r) {
              const float level = grid.level(x[k][r] * inverse[r] + origin[r]) - middle;
              levels[r] += w[k] * level;
              squares[r] += w[k] * level * level;
              products[r] += w[k] * level * (x[k][r] - mean_[r]);
            }
          }
        });
    const float weight = weight_;
    const float highest_offset = below_zero_ ? 0 : 1e30F;
#pragma omp simd
    for (int r = 0; r < kPanelRows; ++r) {
      const float mean_level = levels[r] / weight + middle;
      const float spread = squares[r] - levels[r] * levels[r] / weight;
      const float free_scale = spread > 1e-5F * squares[r] ? products[r] / spread : best.scale[r];
      const float free_offset = mean_[r] - free_scale * mean_level;
      const float scale_from_zero = (products[r] + weight * mean_level * mean_[r]) /
                                    (spread + weight * mean_level * mean_level + 1e-30F);
      const float scale = free_offset > highest_offset ? scale_from_zero : free_scale;
      const float offset = lesser(free_offset, highest_offset);
      const float bias = offset + scale * mean_level - mean_[r];
      const float gain = scale * (2 * products[r] - scale * spread) - weight * bias * bias;
      const bool better = gain > best.gain[r];
      best.scale[r] = better ? scale : best.scale[r];
      best.offset[r] = better ? offset : best.offset[r];
      best.mean_level[r] = better ? mean_level : best.mean_level[r];
      best.gain[r] = better ? gain : best.gain[r];
    }
  }

  alignas(64) Lanes lowest_;
  Lanes highest_;
  Lanes mean_ = {};
  float weight_ = 0;
  Group group_;
  EvenGrid grid_;
  bool below_zero_;
};

}  // namespace
}  // namespace nybble
