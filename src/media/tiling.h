#pragma once

#include <array>
#include <optional>
#include <vector>

#include "media/bitmap.h"
#include "media/resize.h"

// How a picture becomes the tiles that a vision tower sees. A tiling follows from the picture's
// size alone, so a prompt's length is known before any pixel is decoded.
namespace nybble::media {

// A box of the picture, once that is resized.
struct Cut {
  Size resized;
  Box box;
};

struct Tiling {
  std::optional<Rgb> square_fill;  // first, pads the picture to a square
  std::vector<Size> resizes;       // then resizes it to each of these in turn
  std::vector<Cut> tiles;
  // The slices, in reading order, that are among the tiles besides one of the whole picture.
  // 0 x 0 if there are none.
  Size grid;
};

// CLIP's: the middle of the picture, resized so that its shorter side is `shorter_side`.
Tiling centre_tile(Size picture, int shorter_side, int crop);

// Qwen2-VL's: the whole picture, with sides that are multiples of `step` and an area in the range.
Tiling flexible_tile(Size picture, int step, std::int64_t least_pixels, std::int64_t most_pixels);

// The same with the largest area that is not above `most_pixels`, which holds one step squared.
Tiling largest_tile(Size picture, int step, std::int64_t most_pixels);

// SmolVLM's: square slices of the picture at `longer_side`, if there are several, then the whole.
Tiling square_slices(Size picture, int longer_side, int tile_side, bool split);

// MiniCPM-V's: the whole picture, then up to `most_slices` slices. Each has about the area of a
// square of `resolution` pixels, and keeps its shape.
Tiling shaped_slices(Size picture, int resolution, int patch, int most_slices);

// A channel's value is (byte x scale - mean) / deviation.
struct Normalization {
  double scale = 1.0 / 255;
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> deviation{1, 1, 1};
};

// A tile as a tower takes it: channel by row by column.
struct Planes {
  Size size;
  std::vector<float> values;

  // Writes the patch in that column and row of patches, in the same order: 3 x side x side values.
  void copy_patch(int column, int row, int side, float* out) const;
};

std::vector<Bitmap> cut_tiles(Bitmap picture, const Tiling& tiling, Filter filter);

Planes normalize(const Bitmap& tile, const Normalization& normalization);

}  // namespace nybble::media
