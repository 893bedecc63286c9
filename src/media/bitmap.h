#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/buffer.h"

namespace nybble::media {

// Above the 200 megapixels of a phone's camera.
inline constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;
inline constexpr int kMaxSide = 1 << 20;

struct Size {
  int width = 0;
  int height = 0;
  bool operator==(const Size&) const = default;

  std::int64_t area() const { return std::int64_t{width} * height; }
};

struct Box {
  int left = 0;
  int top = 0;
  Size size;
};

using Rgb = std::array<std::uint8_t, 3>;

// Throws unless both sides are positive and within the limits. `what` names the picture.
Size checked_size(std::int64_t width, std::int64_t height, std::string_view what);

// 8-bit RGB, row by row. It starts black, and a row costs no memory until it is written.
class Bitmap {
 public:
  explicit Bitmap(Size size);

  Size size() const { return size_; }
  std::size_t row_bytes() const { return std::size_t{3} * static_cast<std::size_t>(size_.width); }
  std::uint8_t* row(int y) { return bytes_.as<std::uint8_t>() + y * row_bytes(); }
  const std::uint8_t* row(int y) const { return bytes_.as<std::uint8_t>() + y * row_bytes(); }

 private:
  Size size_;
  Buffer bytes_;
};

// `rgb` has size.area() x 3 bytes.
Bitmap from_rgb(Size size, std::span<const std::byte> rgb);

// `rgba` is not premultiplied.
Bitmap over_white(Size size, const std::uint8_t* rgba);

// An EXIF orientation is 1 to 8, and 1 is upright.
Size upright_size(Size stored, int orientation);
Bitmap turn_upright(Bitmap stored, int orientation);

// Centres the picture on a square.
Bitmap pad_to_square(Bitmap picture, Rgb fill);

}  // namespace nybble::media
