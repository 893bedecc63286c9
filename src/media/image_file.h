#pragma once

#include <string_view>

#include "media/bitmap.h"

// JPEG, PNG, WebP, GIF and BMP, told apart by their first bytes. `name` names the bytes in errors.
namespace nybble::media {

// The upright size, from the header alone. Throws if that is beyond the limits.
Size read_image_size(std::string_view bytes, std::string_view name);

// Upright, with transparency over white. Of an animation, the first frame.
Bitmap decode_image(std::string_view bytes, std::string_view name);

}  // namespace nybble::media
