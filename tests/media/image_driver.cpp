// image_driver OUT decode FILE... | OUT resize WIDTH HEIGHT FILTER FILE... | OUT tiles MODEL
// FILE... Prints one line per file, with each result's width and height. Appends the results to
// OUT: RGB bytes, or a tile's planes as f32.

#include <exception>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "base/text_file.h"
#include "load/load.h"
#include "media/image_file.h"

int main(int count, char** arguments) try {
  using namespace nybble;
  using namespace nybble::media;
  const std::vector<std::string> words(arguments, arguments + count);
  std::ofstream out(words.at(1), std::ios::binary);
  const auto write = [&](Size size, const void* values, std::streamsize value_bytes) {
    std::cout << size.width << ' ' << size.height << ' ';
    out.write(static_cast<const char*>(values), 3 * size.area() * value_bytes);
  };
  const std::string& action = words.at(2);
  std::optional<VisionPlan> vision;
  if (action == "tiles") {
    const LoadSettings settings = resolve_options({.device = "cpu", .threads = 1});
    vision = plan_model(words.at(3), Use::generate, settings).vision;
  }

  for (int index = action == "resize" ? 6 : vision ? 4 : 3; index < count; ++index) {
    Bitmap picture = decode_image(read_bytes(words[index], 1 << 28, "an image"), words[index]);
    if (action == "resize") {
      const Size size{std::stoi(words[3]), std::stoi(words[4])};
      picture = resize(picture, size, static_cast<Filter>(std::stoi(words[5])), {.size = size});
    }
    if (vision) {
      const models::Tower& tower = *vision->tower;
      const Tiling tiling = tower.tiling(picture.size());
      for (const Bitmap& tile : cut_tiles(std::move(picture), tiling, tower.filter)) {
        write(tile.size(), normalize(tile, tower.normalization).values.data(), sizeof(float));
      }
    } else {
      write(picture.size(), picture.row(0), 1);
    }
    std::cout << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
