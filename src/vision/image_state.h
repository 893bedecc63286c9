#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "media/digest.h"
#include "media/tiling.h"
#include "nybble/image.h"

namespace nybble {

struct Image::State {
  struct File {
    std::string bytes;
    std::string name;
  };
  // Planes are one tile that the caller's own processor made. It gets no markers in the prompt.
  using Content = std::variant<File, media::Bitmap, media::Planes>;

  static Image make(Content content);
  static std::string_view bytes_of(const Content& content);
  static const State& of(const Image& image) { return *image.state_; }

  Content content;
  media::Size size;
  media::Digest digest;  // of the content, its kind and its size
};

}  // namespace nybble
