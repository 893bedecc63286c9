#pragma once

#include <vector>

#include "models/vision/tower.h"
#include "nybble/model.h"
#include "tokenizer/tokenizer.h"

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
// `tokenizer` is null if the model has none, and `why_none` then gives the reason.
std::vector<PlacedImage> place_images(Request& request, const models::Tower& tower,
                                      const text::Tokenizer* tokenizer, const Error& why_none,
                                      const ModelInfo& info);

}  // namespace nybble
