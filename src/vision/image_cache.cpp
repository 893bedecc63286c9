#include "vision/image_cache.h"

#include <algorithm>
#include <utility>

namespace nybble {

std::optional<EncodedImage> ImageCache::find(const std::string& scope,
                                             const media::Digest& digest) {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.digest == digest && entry.scope == scope; });
  if (found == entries_.end()) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, found);
  return found->image;
}

void ImageCache::add(const std::string& scope, const media::Digest& digest, EncodedImage image) {
  Entry& entry = entries_.emplace_front(Entry{scope, digest, std::move(image)});
  for (const auto& tile : entry.image) entry.rows += tile->keys.size();
  rows_ += entry.rows;
  for (; rows_ > most_rows_; entries_.pop_back()) rows_ -= entries_.back().rows;
}

}  // namespace nybble
