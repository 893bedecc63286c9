#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/spliced_rows.h"
#include "media/digest.h"

namespace nybble {

// An image's rows, tile by tile.
using EncodedImage = std::vector<std::shared_ptr<const KeyedRows>>;

// Keeps the most recently used encoded images, by content and Request::cache_scope. It is not safe
// from several threads.
class ImageCache {
 public:
  // With room for a context's rows, no image of a conversation pushes out another.
  explicit ImageCache(std::size_t most_rows) : most_rows_(most_rows) {}

  // Makes the image the most recently used one.
  std::optional<EncodedImage> find(const std::string& scope, const media::Digest& digest);

  void add(const std::string& scope, const media::Digest& digest, EncodedImage image);

 private:
  struct Entry {
    std::string scope;
    media::Digest digest;
    EncodedImage image;
    std::size_t rows = 0;
  };

  std::list<Entry> entries_;  // the latest first
  std::size_t rows_ = 0;
  std::size_t most_rows_;
};

}  // namespace nybble
