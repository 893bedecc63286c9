#include "vision/image_state.h"

#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "media/image_file.h"

namespace nybble {
namespace {

std::string_view view_of(const void* data, std::size_t size) {
  return {static_cast<const char*>(data), size};
}

}  // namespace

std::string_view Image::State::bytes_of(const Content& content) {
  return std::visit(
      Overloaded{[](const File& file) { return std::string_view(file.bytes); },
                 [](const media::Bitmap& bitmap) {
                   return view_of(bitmap.row(0), bitmap.row_bytes() * bitmap.size().height);
                 },
                 [](const media::Planes& planes) {
                   return view_of(planes.values.data(), planes.values.size() * sizeof(float));
                 }},
      content);
}

Image::Image(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Image Image::State::make(Content content) {
  const media::Size size = std::visit(
      Overloaded{[](const File& file) { return media::read_image_size(file.bytes, file.name); },
                 [](const media::Bitmap& bitmap) { return bitmap.size(); },
                 [](const media::Planes& planes) { return planes.size; }},
      content);
  const media::Digest inner = media::digest_of(bytes_of(content));
  const media::Digest digest =
      media::digest_of(fmt::format("{} {} {} {}", content.index(), size.width, size.height,
                                   view_of(inner.data(), inner.size())));
  return Image(std::make_shared<const State>(State{std::move(content), size, digest}));
}

}  // namespace nybble
