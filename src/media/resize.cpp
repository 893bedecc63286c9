#include "media/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

namespace nybble::media {
namespace {

// Pillow's arithmetic: one axis at a time, in fixed point, rounded to bytes in between.
constexpr int kFractionBits = 22;
constexpr std::int32_t kHalf = 1 << (kFractionBits - 1);

double reach_of(Filter filter) {
  return filter == Filter::lanczos ? 3 : filter == Filter::bicubic ? 2 : 1;
}

double sinc(double x) {
  const double angle = x * std::numbers::pi;
  return x == 0 ? 1 : std::sin(angle) / angle;
}

double weight_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= reach_of(filter)) return 0;
  if (filter == Filter::lanczos) return sinc(x) * sinc(x / 3);
  if (filter == Filter::bilinear) return 1 - x;
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
}

// What one output pixel is made of: the input pixels from `first` on.
struct Taps {
  int first = 0;
  std::vector<std::int32_t> weights;

  int end() const { return first + static_cast<int>(weights.size()); }
};

// For the outputs [begin, begin + count) of an axis that goes from `from` pixels to `to`.
std::vector<Taps> make_taps(Filter filter, int from, int to, int begin, int count) {
  const double scale = static_cast<double>(from) / to;
  const double stretch = std::max(scale, 1.0);  // shrinking widens the filter, against aliasing
  const double reach = reach_of(filter) * stretch;
  std::vector<Taps> all;
  std::vector<double> exact;
  for (int output = begin; output < begin + count; ++output) {
    if (from == to) {
      all.push_back({output, {2 * kHalf}});
      continue;
    }
    const double centre = (output + 0.5) * scale;
    const int first = std::max(static_cast<int>(std::floor(centre - reach + 0.5)), 0);
    const int end = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), from);
    exact.clear();
    double sum = 0;
    for (int input = first; input < end; ++input) {
      sum += exact.emplace_back(weight_at(filter, (input - centre + 0.5) * (1 / stretch)));
    }
    Taps& taps = all.emplace_back(Taps{.first = first});
    for (const double weight : exact) {
      taps.weights.push_back(static_cast<std::int32_t>(std::lround(weight / sum * (2 * kHalf))));
    }
  }
  return all;
}

std::uint8_t to_byte(std::int32_t sum) {
  return static_cast<std::uint8_t>(std::clamp(sum >> kFractionBits, 0, 255));
}

// Of the rows [top, bottom).
Bitmap resample_across(const Bitmap& picture, const std::vector<Taps>& columns, int top,
                       int bottom) {
  Bitmap result({static_cast<int>(columns.size()), bottom - top});
  for (int y = top; y < bottom; ++y) {
    std::uint8_t* out = result.row(y - top);
    for (const Taps& taps : columns) {
      std::array<std::int32_t, 3> sums{kHalf, kHalf, kHalf};
      const std::uint8_t* in = picture.row(y) + std::ptrdiff_t{3} * taps.first;
      for (const std::int32_t weight : taps.weights) {
        for (std::int32_t& sum : sums) sum += *in++ * weight;
      }
      for (const std::int32_t sum : sums) *out++ = to_byte(sum);
    }
  }
  return result;
}

// `picture` starts at the row `top` of those that the taps count.
Bitmap resample_down(const Bitmap& picture, const std::vector<Taps>& rows, int top) {
  Bitmap result({picture.size().width, static_cast<int>(rows.size())});
  std::vector<std::int32_t> sums(picture.row_bytes());
  for (int y = 0; y < result.size().height; ++y) {
    std::ranges::fill(sums, kHalf);
    int input = rows[y].first - top;
    for (const std::int32_t weight : rows[y].weights) {
      const std::uint8_t* in = picture.row(input++);
      for (std::int32_t& sum : sums) sum += *in++ * weight;
    }
    std::ranges::transform(sums, result.row(y), to_byte);
  }
  return result;
}

}  // namespace

Bitmap resize(const Bitmap& picture, Size size, Filter filter, const Box& box) {
  const Size from = picture.size();
  const auto columns = make_taps(filter, from.width, size.width, box.left, box.size.width);
  const auto rows = make_taps(filter, from.height, size.height, box.top, box.size.height);
  // The order shows in the rounding. Pillow shortens a very tall picture first.
  if (from.height > 100 * from.width && size.height < from.height) {
    return resample_across(resample_down(picture, rows, 0), columns, 0, box.size.height);
  }
  const int top = rows.front().first;
  return resample_down(resample_across(picture, columns, top, rows.back().end()), rows, top);
}

}  // namespace nybble::media
