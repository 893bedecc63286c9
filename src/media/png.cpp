#include <png.h>

#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <new>

#include "media/codec.h"

namespace nybble::media {
namespace {

constexpr std::size_t kSignatureBytes = 8;
constexpr std::size_t kChunkFrameBytes = 12;  // its length, type and checksum

class PngReader {
 public:
  explicit PngReader(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  // Fills `rgba`, which has room for the whole picture. False if the file is damaged.
  bool read(Size size, std::uint8_t* rgba) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0) return false;  // NOLINT(cert-err52-cpp): libpng's way
    png_set_read_fn(png_, this, take);
    png_set_user_limits(png_, kMaxSide, kMaxSide);
    // Texts and profiles are not used, so they are never inflated.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    png_set_add_alpha(png_, 0xFF, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const std::size_t row_bytes = std::size_t{4} * static_cast<std::size_t>(size.width);
    if (png_get_rowbytes(png_, info_) != row_bytes) png_error(png_, "its colour type is unknown");
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < size.height; ++y) png_read_row(png_, rgba + y * row_bytes, nullptr);
    }
    return true;
  }

  const char* cause() const { return cause_.data(); }

 private:
  [[noreturn]] static void give_up(png_structp png, png_const_charp cause) {
    auto& kept = static_cast<PngReader*>(png_get_error_ptr(png))->cause_;
    std::snprintf(kept.data(), kept.size(), "%s", cause);
    png_longjmp(png, 1);
  }

  static void take(png_structp png, png_bytep out, std::size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "the file ends early");
    std::memcpy(out, rest.data(), count);
    rest.remove_prefix(count);
  }

  std::string_view rest_;
  std::array<char, 256> cause_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

// libpng reaches an eXIf chunk behind the pixels only by decoding them, so this walks the chunks.
Header read_png_header(std::string_view bytes, std::string_view name) {
  if (bytes.size() < 24 || bytes.substr(12, 4) != "IHDR") {
    fail_as_damaged(name, "PNG", "it has no header");
  }
  Header header{.size = checked_size(number_at(bytes, 16, 4), number_at(bytes, 20, 4), name)};
  for (std::string_view rest = bytes.substr(kSignatureBytes); rest.size() >= kChunkFrameBytes;) {
    const std::size_t length = number_at(rest, 0, 4);
    if (length > rest.size() - kChunkFrameBytes) break;
    if (rest.substr(4, 4) == "eXIf") header.orientation = exif_orientation(rest.substr(8, length));
    rest.remove_prefix(length + kChunkFrameBytes);
  }
  return header;
}

Bitmap decode_png(std::string_view bytes, std::string_view name) {
  const Size size = read_png_header(bytes, name).size;
  const Buffer rgba(4 * static_cast<std::size_t>(size.area()));
  PngReader reader(bytes);
  if (!reader.read(size, rgba.as<std::uint8_t>())) fail_as_damaged(name, "PNG", reader.cause());
  return over_white(size, rgba.as<std::uint8_t>());
}

}  // namespace nybble::media
