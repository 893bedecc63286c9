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

// The encoded images that were used last, by content and Request::cache_scope. One caller at a
// time.
class ImageCache {
 public:
  // With room for a context's rows, no image of a conversation pushes out another.
  explicit ImageCache(std::size_t most_rows) : most_rows_(most_rows) {}

  // Counts as a use.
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
