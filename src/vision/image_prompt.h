#pragma once

#include <vector>

#include "models/vision/tower.h"
#include "nybble/model.h"
#include "prompt/tokenizer_state.h"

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

// Moves the images out of the request, and replaces each one's mark in the prompt by its tokens and
// the text around them. Decodes nothing. Throws if the marks and the images do not pair up.
std::vector<PlacedImage> place_images(Request& request, const models::Tower& tower,
                                      const OptionalTokenizer& tokenizer, const ModelInfo& info);

}  // namespace nybble
