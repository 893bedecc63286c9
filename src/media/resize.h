#pragma once

#include <cstdint>

#include "media/bitmap.h"

namespace nybble::media {

// With Pillow's numbers, as preprocessor configs give them.
enum class Filter : std::uint8_t { lanczos = 1, bilinear = 2, bicubic = 3 };

// The bytes of Pillow's picture.resize(size, filter).crop(box). Computes only the box, which must
// lie within `size`.
Bitmap resize(const Bitmap& picture, Size size, Filter filter, const Box& box);

}  // namespace nybble::media
