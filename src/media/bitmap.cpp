#include "media/bitmap.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace nybble::media {

Size checked_size(std::int64_t width, std::int64_t height, std::string_view what) {
  if (width < 1 || height < 1) {
    fail(ErrorKind::invalid_argument, "{} has no pixels: it is {} x {}", what, width, height);
  }
  if (width > kMaxSide || height > kMaxSide || width * height > kMaxPixels) {
    fail(ErrorKind::unsupported,
         "{} is {} x {}, beyond the limit of {} pixels in all and {} a side; scale it down", what,
         width, height, kMaxPixels, kMaxSide);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

Bitmap::Bitmap(Size size)
    : size_(checked_size(size.width, size.height, "the image, once prepared,")),
      bytes_(3 * static_cast<std::size_t>(size.area())) {}

Bitmap from_rgb(Size size, std::span<const std::byte> rgb) {
  Bitmap picture(size);
  std::memcpy(picture.row(0), rgb.data(), rgb.size());
  return picture;
}

Bitmap over_white(Size size, const std::uint8_t* rgba) {
  Bitmap picture(size);
  std::uint8_t* out = picture.row(0);
  for (std::int64_t pixel = 0; pixel < size.area(); ++pixel, rgba += 4) {
    const int alpha = rgba[3];
    for (int channel = 0; channel < 3; ++channel) {
      *out++ = static_cast<std::uint8_t>((rgba[channel] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
  }
  return picture;
}

Size upright_size(Size stored, int orientation) {
  return orientation >= 5 ? Size{stored.height, stored.width} : stored;
}

Bitmap turn_upright(Bitmap stored, int orientation) {
  if (orientation == 1) return stored;
  const Size size = stored.size();
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Bitmap upright(upright_size(size, orientation));
  for (int y = 0; y < upright.size().height; ++y) {
    std::uint8_t* out = upright.row(y);
    for (int x = 0; x < upright.size().width; ++x, out += 3) {
      const int across = transposed ? y : x;
      const int down = transposed ? x : y;
      const std::ptrdiff_t column = from_right ? size.width - 1 - across : across;
      std::memcpy(out, stored.row(from_bottom ? size.height - 1 - down : down) + 3 * column, 3);
    }
  }
  return upright;
}

Bitmap pad_to_square(Bitmap picture, Rgb fill) {
  const auto [width, height] = picture.size();
  if (width == height) return picture;
  const int side = std::max(width, height);
  Bitmap square({side, side});
  for (std::size_t at = 0; at < square.row_bytes(); ++at) square.row(0)[at] = fill[at % 3];
  for (int y = 1; y < side; ++y) std::memcpy(square.row(y), square.row(0), square.row_bytes());
  const std::ptrdiff_t left = (side - width) / 2;
  for (int y = 0; y < height; ++y) {
    std::memcpy(square.row((side - height) / 2 + y) + 3 * left, picture.row(y),
                picture.row_bytes());
  }
  return square;
}

}  // namespace nybble::media
