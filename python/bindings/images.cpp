#include <nanobind/stl/filesystem.h>

#include <cstdint>
#include <span>

#include "api/interop.h"
#include "arrays.h"
#include "base/error.h"
#include "bindings.h"
#include "nybble/image.h"

namespace nybble::python {
namespace {

int side_of(std::size_t length) {
  if (std::cmp_greater(length, INT32_MAX)) fail(ErrorKind::unsupported, "the image is too large");
  return static_cast<int>(length);
}

Image from_bytes(const nb::bytes& file) {
  const auto bytes = std::as_bytes(std::span(file.c_str(), file.size()));
  return unlocked([&] { return Image::from_bytes(bytes); });
}

Image from_rgb(const InputArray<std::uint8_t, 3>& pixels) {
  return unlocked([&] {
    return Image::from_rgb(side_of(pixels.shape(1)), side_of(pixels.shape(0)),
                           std::as_bytes(std::span(pixels.data(), pixels.size())));
  });
}

Image from_tile(const InputArray<float, 3>& planes) {
  return unlocked([&] {
    return prepared_tile(side_of(planes.shape(2)), side_of(planes.shape(1)),
                         {planes.data(), planes.size()});
  });
}

}  // namespace

void bind_images(nb::module_& module) {
  module.attr("IMAGE_TOKEN") = kImageToken;
  nb::class_<Image>(module, "Image")
      .def_static(
          "read",
          [](const std::filesystem::path& file) {
            return unlocked([&] { return Image::read(file); });
          },
          nb::arg("file"))
      .def_static("from_bytes", from_bytes, nb::arg("file"))
      .def_static("from_rgb", from_rgb, nb::arg("pixels").noconvert())
      .def_static("from_tile", from_tile, nb::arg("planes"));
}

}  // namespace nybble::python
