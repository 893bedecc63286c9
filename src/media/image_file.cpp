#include "media/image_file.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "media/codec.h"

namespace nybble::media {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view name;
  std::size_t offset;
  std::string_view signature;
  Header (*read_header)(std::string_view, std::string_view) = nullptr;  // null: only recognized
  Bitmap (*decode)(std::string_view, std::string_view) = nullptr;
};

constexpr std::array kFormats = {
    Format{"JPEG", 0, "\xFF\xD8\xFF", read_jpeg_header, decode_jpeg},
    Format{"PNG", 0, "\x89PNG\r\n\x1A\n", read_png_header, decode_png},
    Format{"WebP", 8, "WEBP", read_webp_header, decode_webp},
    Format{"GIF", 0, "GIF8", read_gif_header, decode_gif},
    Format{"BMP", 0, "BM", read_bmp_header, decode_bmp},
    Format{"TIFF", 0, "II*\0"sv},
    Format{"TIFF", 0, "MM\0*"sv},
    Format{"HEIC", 4, "ftyphei"},
    Format{"AVIF", 4, "ftypavi"},
    Format{"PDF", 0, "%PDF"},
    Format{"Git LFS pointer", 0, "version https://git-lfs"},
};

const Format& find_format(std::string_view bytes, std::string_view name) {
  if (bytes.empty()) fail(ErrorKind::bad_file, "{} is empty", name);
  for (const Format& format : kFormats) {
    if (!bytes.substr(std::min(format.offset, bytes.size())).starts_with(format.signature))
      continue;
    if (format.decode != nullptr) return format;
    fail(ErrorKind::unsupported, "{} is a {} file, but Nybble reads JPEG, PNG, WebP, GIF and BMP",
         name, format.name);
  }
  fail(ErrorKind::unsupported, "{} is not a JPEG, PNG, WebP, GIF or BMP image", name);
}

}  // namespace

Size read_image_size(std::string_view bytes, std::string_view name) {
  const Header header = find_format(bytes, name).read_header(bytes, name);
  return upright_size(header.size, header.orientation);
}

Bitmap decode_image(std::string_view bytes, std::string_view name) {
  const Format& format = find_format(bytes, name);
  const int orientation = format.read_header(bytes, name).orientation;
  return turn_upright(format.decode(bytes, name), orientation);
}

}  // namespace nybble::media
