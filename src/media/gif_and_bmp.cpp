#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "base/unaligned.h"
#include "media/codec.h"

// None of stb_image's other readers is compiled.
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
#define STBI_ASSERT(condition) static_cast<void>(0)  // it asserts things about the file
#include <stb/stb_image.h>

namespace nybble::media {
namespace {

constexpr std::size_t kOldestBmpHeaderBytes = 12;  // OS/2's, whose sizes have 16 bits
constexpr std::uint32_t kBmpWithMasks = 3;         // a kind of compression by name only

// Past the end stb_image reads zeros without a word, so this notes when it does.
struct StbSource {
  static int read(void* source, char* out, int count) {
    auto& self = *static_cast<StbSource*>(source);
    self.ended_early = self.ended_early || self.rest.empty();
    const std::size_t taken = self.rest.copy(out, count);
    self.rest.remove_prefix(taken);
    return static_cast<int>(taken);
  }
  static void skip(void* source, int count) {
    std::string_view& rest = static_cast<StbSource*>(source)->rest;
    rest.remove_prefix(std::min(rest.size(), static_cast<std::size_t>(count)));
  }
  static int is_at_end(void* source) { return static_cast<StbSource*>(source)->rest.empty(); }

  std::string_view rest;
  bool ended_early = false;
};

Bitmap decode_with_stb(std::string_view bytes, std::string_view name, std::string_view format) {
  const stbi_io_callbacks callbacks{StbSource::read, StbSource::skip, StbSource::is_at_end};
  StbSource source{bytes};
  Size size;
  int channels = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> rgba(
      stbi_load_from_callbacks(&callbacks, &source, &size.width, &size.height, &channels, 4),
      stbi_image_free);
  if (source.ended_early) fail_as_damaged(name, format, "the file ends early");
  if (!rgba) {
    const char* cause = stbi_failure_reason();
    fail_as_damaged(name, format, cause != nullptr ? cause : "it has no picture");
  }
  return over_white(size, rgba.get());
}

std::uint32_t little_endian_at(std::string_view bytes, std::size_t at, std::size_t size) {
  return number_at(bytes, at, size, /*big_endian=*/false);
}

// stb_image refuses Photoshop's header of 56 bytes and a gap before the pixels, and takes a pixel's
// unused fourth byte for alpha. It reads a BMP rightly under a version 4 header that has masks.
std::string with_fourth_header(std::string_view bmp) {
  constexpr std::size_t kMasksAt = 54;
  constexpr std::uint32_t kHeaderBytes = 108;
  std::string file(14 + kHeaderBytes, '\0');
  const auto set = [&](std::size_t at, std::uint32_t value) { store_unaligned(&file[at], value); };
  if (little_endian_at(bmp, 30, 4) == kBmpWithMasks) {
    const bool has_alpha_mask = little_endian_at(bmp, 14, 4) >= 56;
    bmp.copy(file.data(), kMasksAt + (has_alpha_mask ? 16 : 12));
  } else {
    bmp.copy(file.data(), kMasksAt);
    if (little_endian_at(bmp, 28, 2) == 32) {
      set(30, kBmpWithMasks);
      for (std::size_t colour = 0; colour < 3; ++colour) {
        set(kMasksAt + 4 * colour, 0xFF0000U >> (8 * colour));
      }
    }
  }
  set(10, 14 + kHeaderBytes);  // where the pixels start
  set(14, kHeaderBytes);
  file += bmp.substr(std::min<std::size_t>(little_endian_at(bmp, 10, 4), bmp.size()));
  return file;
}

}  // namespace

Header read_gif_header(std::string_view bytes, std::string_view name) {
  return {.size = checked_size(little_endian_at(bytes, 6, 2), little_endian_at(bytes, 8, 2), name)};
}

Header read_bmp_header(std::string_view bytes, std::string_view name) {
  const std::size_t field = little_endian_at(bytes, 14, 4) == kOldestBmpHeaderBytes ? 2 : 4;
  const auto side = [&](std::size_t index) -> std::int64_t {
    return static_cast<std::int32_t>(little_endian_at(bytes, 18 + index * field, field));
  };
  // A negative height says that the top row comes first.
  const Size size = checked_size(side(0), std::abs(side(1)), name);
  const std::uint32_t compression = field == 2 ? 0 : little_endian_at(bytes, 30, 4);
  if (compression != 0 && compression != kBmpWithMasks) {
    fail(ErrorKind::unsupported,
         "{} is a compressed BMP, which Nybble does not read; save it as PNG", name);
  }
  const std::uint64_t bits = little_endian_at(bytes, 20 + 2 * field, 2);
  if (bytes.size() < size.area() * bits / 8) fail_as_damaged(name, "BMP", "the file ends early");
  return {.size = size};
}

Bitmap decode_gif(std::string_view bytes, std::string_view name) {
  return decode_with_stb(bytes, name, "GIF");
}

Bitmap decode_bmp(std::string_view bytes, std::string_view name) {
  const std::size_t header_bytes = little_endian_at(bytes, 14, 4);
  if (little_endian_at(bytes, 10, 4) < 14 + header_bytes) {
    fail_as_damaged(name, "BMP", "its pixels start inside its header");
  }
  const bool has_palette = little_endian_at(bytes, 28, 2) <= 8;
  if (header_bytes < 40 || has_palette) return decode_with_stb(bytes, name, "BMP");
  return decode_with_stb(with_fourth_header(bytes), name, "BMP");
}

}  // namespace nybble::media
