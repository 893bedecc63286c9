#include "media/tiling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/checked.h"
#include "base/error.h"

// The sizes follow the publishers' arithmetic step by step, in doubles and with ties to even: one
// pixel more gives another tensor.
namespace nybble::media {
namespace {

Cut whole(Size size) { return {.resized = size, .box = {.size = size}}; }

void add_slices(Tiling& tiling, Size grid, Size slice) {
  tiling.grid = grid;
  for (int row = 0; row < grid.height; ++row) {
    for (int column = 0; column < grid.width; ++column) {
      tiling.tiles.push_back({.resized = {grid.width * slice.width, grid.height * slice.height},
                              .box = {column * slice.width, row * slice.height, slice}});
    }
  }
}

int nearest_multiple(double length, int step) {
  return static_cast<int>(std::nearbyint(length / step)) * step;
}

// The longer side becomes `longer`, and the other adjust(its length in proportion).
template <typename Adjust>
Size with_longer_side(Size size, int longer, const Adjust& adjust) {
  const double aspect = static_cast<double>(size.width) / size.height;
  const bool wide = size.width >= size.height;
  const int other = adjust(static_cast<int>(wide ? longer / aspect : longer * aspect));
  return wide ? Size{longer, other} : Size{other, longer};
}

// Columns by rows: of the grids with about `wanted` cells, the one whose shape is nearest.
Size best_grid(Size picture, int wanted, int most) {
  const double shape = std::log(static_cast<double>(picture.width) / picture.height);
  Size best;
  double least_error = std::numeric_limits<double>::infinity();
  for (int cells = std::max(wanted - 1, 2); cells <= std::min(wanted + 1, most); ++cells) {
    for (int columns = 1; columns <= cells; ++columns) {
      const int rows = cells / columns;
      const double error = std::abs(shape - std::log(static_cast<double>(columns) / rows));
      if (columns * rows != cells || error >= least_error) continue;
      best = {columns, rows};
      least_error = error;
    }
  }
  return best;
}

}  // namespace

Tiling centre_tile(Size picture, int shorter_side, int crop) {
  const int shorter = std::min(picture.width, picture.height);
  const auto scaled = [&](int side) {
    return static_cast<int>(std::min<std::int64_t>(std::int64_t{shorter_side} * side / shorter,
                                                   std::numeric_limits<int>::max()));
  };
  const Size size{scaled(picture.width), scaled(picture.height)};
  return {.tiles = {{size, {(size.width - crop) / 2, (size.height - crop) / 2, {crop, crop}}}}};
}

Tiling flexible_tile(Size picture, int step, std::int64_t least_pixels, std::int64_t most_pixels) {
  constexpr int kMostElongated = 200;
  const auto [width, height] = picture;
  if (std::max(width, height) > kMostElongated * std::min(width, height)) {
    fail(ErrorKind::unsupported,
         "the image is {} x {}, but this model takes none that is over {} times as long as wide",
         width, height, kMostElongated);
  }
  Size size{nearest_multiple(width, step), nearest_multiple(height, step)};
  if (size.area() > most_pixels) return largest_tile(picture, step, most_pixels);
  if (size.area() < least_pixels) {
    const double grow =
        std::sqrt(static_cast<double>(least_pixels) / static_cast<double>(picture.area()));
    const auto grown = [&](int side) {
      return static_cast<int>(std::ceil(side * grow / step)) * step;
    };
    size = {grown(width), grown(height)};
  }
  return {.tiles = {whole(size)}};
}

Tiling largest_tile(Size picture, int step, std::int64_t most_pixels) {
  const double shrink =
      std::sqrt(static_cast<double>(picture.area()) / static_cast<double>(most_pixels));
  const auto shrunk = [&](int side) {
    // The upper limit matters only if the other side is held at one step.
    const auto steps = static_cast<std::int64_t>(side / shrink / step);
    return static_cast<int>(std::clamp<std::int64_t>(steps, 1, most_pixels / step / step)) * step;
  };
  return {.tiles = {whole({shrunk(picture.width), shrunk(picture.height)})}};
}

Tiling square_slices(Size picture, int longer_side, int tile_side, bool split) {
  constexpr int kLongestSide = 4096;
  Size size =
      with_longer_side(picture, longer_side, [](int side) { return std::max(side + side % 2, 1); });
  if (longer_side > kLongestSide) {
    size = with_longer_side(size, kLongestSide, [](int side) { return std::max(side, 1); });
  }
  Tiling tiling{.resizes = {size}};
  const Size tile{tile_side, tile_side};
  if (split) {
    const auto whole_tiles = [&](int side) { return round_up(std::max(side, 1), tile_side); };
    size = with_longer_side(size, whole_tiles(std::max(size.width, size.height)), whole_tiles);
    tiling.resizes.push_back(size);
    if (size != tile) add_slices(tiling, {size.width / tile_side, size.height / tile_side}, tile);
  }
  tiling.tiles.push_back(whole(tile));
  return tiling;
}

Tiling shaped_slices(Size picture, int resolution, int patch, int most_slices) {
  const auto divisible = [](int length, int step) {
    return std::max(nearest_multiple(length, step), step);
  };
  const auto fitted = [&](Size shape) -> Size {
    const double aspect = static_cast<double>(shape.width) / shape.height;
    const int height = static_cast<int>(resolution / std::sqrt(aspect));
    return {divisible(static_cast<int>(height * aspect), patch), divisible(height, patch)};
  };
  Tiling tiling{.tiles = {whole(fitted(picture))}};
  const std::int64_t squares = divide_up(picture.area(), Size{resolution, resolution}.area());
  const auto wanted = static_cast<int>(std::min<std::int64_t>(squares, most_slices));
  if (wanted <= 1) return tiling;
  const Size grid = best_grid(picture, wanted, most_slices);
  add_slices(tiling, grid,
             fitted({divisible(picture.width, grid.width) / grid.width,
                     divisible(picture.height, grid.height) / grid.height}));
  return tiling;
}

void Planes::copy_patch(int column, int row, int side, float* out) const {
  for (std::ptrdiff_t channel = 0; channel < 3; ++channel) {
    for (int y = row * side; y < (row + 1) * side; ++y) {
      const float* line = values.data() + (channel * size.height + y) * size.width;
      out = std::copy_n(line + std::ptrdiff_t{column} * side, side, out);
    }
  }
}

std::vector<Bitmap> cut_tiles(Bitmap picture, const Tiling& tiling, Filter filter) {
  if (tiling.square_fill) picture = pad_to_square(std::move(picture), *tiling.square_fill);
  for (const Size size : tiling.resizes) picture = resize(picture, size, filter, {.size = size});
  std::vector<Bitmap> tiles;
  tiles.reserve(tiling.tiles.size());
  for (const Cut& cut : tiling.tiles)
    tiles.push_back(resize(picture, cut.resized, filter, cut.box));
  return tiles;
}

Planes normalize(const Bitmap& tile, const Normalization& normalization) {
  const auto pixels = static_cast<std::size_t>(tile.size().area());
  Planes planes{.size = tile.size(), .values = std::vector<float>(3 * pixels)};
  for (std::size_t channel = 0; channel < 3; ++channel) {
    for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
      const auto scaled =
          static_cast<float>(tile.row(0)[3 * pixel + channel] * normalization.scale);
      planes.values[channel * pixels + pixel] =
          (scaled - normalization.mean[channel]) / normalization.deviation[channel];
    }
  }
  return planes;
}

}  // namespace nybble::media
