#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace nybble {

// A picture for a vision model. Copies share it; safe from several threads.
//
// Making one checks only its header. A model decodes the pixels when it first meets that content,
// so damaged ones fail the request's stream.
class Image {
 public:
  // JPEG, PNG, WebP, GIF or BMP. `name` names the bytes in errors.
  static Image read(const std::filesystem::path& file);
  static Image from_bytes(std::span<const std::byte> file, std::string_view name = "the image");

  // Three bytes a pixel, row by row.
  static Image from_rgb(int width, int height, std::span<const std::byte> pixels);

  // Of the upright picture.
  int width() const;
  int height() const;

  struct State;

 private:
  explicit Image(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

}  // namespace nybble
