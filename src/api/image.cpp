#include "nybble/image.h"

#include <utility>

#include "base/error.h"
#include "base/text_file.h"
#include "media/image_file.h"
#include "vision/image_state.h"

namespace nybble {
namespace {

constexpr std::size_t kMaxImageFileBytes = std::size_t{512} << 20;

}  // namespace

Image Image::read(const std::filesystem::path& file) {
  return State::make(State::File{read_bytes(file, kMaxImageFileBytes, "an image"), file.string()});
}

Image Image::from_bytes(std::span<const std::byte> file, std::string_view name) {
  if (file.size() > kMaxImageFileBytes) {
    fail(ErrorKind::bad_file, "{} is larger than the limit of {} MB for an image", name,
         kMaxImageFileBytes >> 20);
  }
  return State::make(State::File{
      std::string(reinterpret_cast<const char*>(file.data()), file.size()), std::string(name)});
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
