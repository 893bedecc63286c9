#include <cstddef>
#include <span>

#include "c_api/boundary.h"
#include "c_api/handles.h"
#include "media/bitmap.h"

using namespace nybble;
using namespace nybble::c_api;

std::vector<Image> nybble::c_api::images_of(const nybble_image* const* handles, std::size_t count) {
  std::vector<Image> images;
  for (const nybble_image* handle : array_of(handles, count, "images", kMostListed)) {
    images.push_back(required(handle, "an image").image);
  }
  return images;
}

nybble_status nybble_image_read(const char* path, nybble_image** image) {
  return produce(image, [&] { return new nybble_image{Image::read(path_of(path, "path"))}; });
}

nybble_status nybble_image_from_bytes(const void* bytes, size_t size, nybble_image** image) {
  return produce(image, [&] {
    return new nybble_image{
        Image::from_bytes(array_of(static_cast<const std::byte*>(bytes), size, "bytes"))};
  });
}

nybble_status nybble_image_from_rgb(const uint8_t* pixels, int32_t width, int32_t height,
                                    nybble_image** image) {
  return produce(image, [&] {
    const auto area =
        static_cast<std::size_t>(media::checked_size(width, height, "the image").area());
    return new nybble_image{
        Image::from_rgb(width, height, std::as_bytes(array_of(pixels, 3 * area, "pixels")))};
  });
}

void nybble_image_free(nybble_image* image) { delete image; }
