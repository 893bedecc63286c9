#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "media/bitmap.h"

// What the readers of the file formats share. Each takes the file's bytes, and its name for errors.
namespace nybble::media {

struct Header {
  Size size;            // as stored
  int orientation = 1;  // EXIF's
};

Header read_bmp_header(std::string_view bytes, std::string_view name);
Header read_gif_header(std::string_view bytes, std::string_view name);
Header read_jpeg_header(std::string_view bytes, std::string_view name);
Header read_png_header(std::string_view bytes, std::string_view name);
Header read_webp_header(std::string_view bytes, std::string_view name);

// Only after the header has passed. The picture is as stored.
Bitmap decode_bmp(std::string_view bytes, std::string_view name);
Bitmap decode_gif(std::string_view bytes, std::string_view name);
Bitmap decode_jpeg(std::string_view bytes, std::string_view name);
Bitmap decode_png(std::string_view bytes, std::string_view name);
Bitmap decode_webp(std::string_view bytes, std::string_view name);

// From EXIF data, with or without its "Exif" prefix. 1 if there is none, or if the data is damaged:
// viewers then show the picture as it is stored, too.
int exif_orientation(std::string_view exif);

// An unsigned number of `size` bytes. 0 if they lie past the end.
inline std::uint32_t number_at(std::string_view bytes, std::size_t at, std::size_t size,
                               bool big_endian = true) {
  if (at > bytes.size() || size > bytes.size() - at) return 0;
  std::uint32_t number = 0;
  for (std::size_t i = 0; i < size; ++i) {
    number = number << 8 | static_cast<std::uint8_t>(bytes[at + (big_endian ? i : size - 1 - i)]);
  }
  return number;
}

[[noreturn]] inline void fail_as_damaged(std::string_view name, std::string_view format,
                                         std::string_view cause) {
  fail(ErrorKind::bad_file, "{} cannot be read as {}: {}", name, format, cause);
}

}  // namespace nybble::media
