#include "nybble/image.h"

#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "base/text_file.h"
#include "media/image_file.h"
#include "vision/image_state.h"

namespace nybble {
namespace {

constexpr std::size_t kMaxImageFileBytes = std::size_t{512} << 20;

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

Image::Image(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Image Image::read(const std::filesystem::path& file) {
  return State::make(State::File{read_bytes(file, kMaxImageFileBytes, "an image"), file.string()});
}

Image Image::from_bytes(std::span<const std::byte> file, std::string_view name) {
  if (file.size() > kMaxImageFileBytes) {
    fail(ErrorKind::bad_file, "{} is larger than the limit of {} MB for an image", name,
         kMaxImageFileBytes >> 20);
  }
  return State::make(
      State::File{std::string(view_of(file.data(), file.size())), std::string(name)});
}

Image Image::from_rgb(int width, int height, std::span<const std::byte> pixels) {
  const media::Size size = media::checked_size(width, height, "the image");
  if (std::cmp_not_equal(pixels.size(), 3 * size.area())) {
    fail(ErrorKind::invalid_argument, "an RGB image of {} x {} has {} bytes, not {}", width, height,
         3 * size.area(), pixels.size());
  }
  return State::make(media::from_rgb(size, pixels));
}

int Image::width() const { return state_->size.width; }
int Image::height() const { return state_->size.height; }

}  // namespace nybble
