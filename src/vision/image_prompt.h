#pragma once

#include <vector>

#include "load/optional_tokenizer.h"
#include "models/vision/tower.h"
#include "nybble/model.h"

namespace nybble {

// Where one image's tiles lie in a prompt.
struct PlacedImage {
  struct Tile {
    int first = 0;
    media::Size grid;  // of its tokens
  };

  Image image;
  media::Tiling tiling;
  std::vector<Tile> tiles;
};

// Takes the request's images, and puts each one's markers and tokens in the place of its mark.
// Decodes nothing. Throws if the marks and the images do not pair up.
std::vector<PlacedImage> place_images(Request& request, const models::Tower& tower,
                                      const OptionalTokenizer& tokenizer, const ModelInfo& info);

}  // namespace nybble
