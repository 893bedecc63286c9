#include "checkpoint/quantized/word_columns.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "base/prefetch.h"
#include "base/unaligned.h"

namespace nybble::quantized {
namespace {

constexpr std::size_t kTileColumns = 16;  // a cache line
constexpr std::size_t kWordBytes = sizeof(std::uint32_t);
constexpr std::size_t kRowsAhead = 16;  // no prefetcher follows a stride that crosses pages

struct Tile {
  std::uint64_t serial = 0;
  std::size_t first = 0;
  std::vector<std::uint32_t> words;
};

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

}  // namespace

WordColumns::WordColumns(Tensor words) : words_(std::move(words)), serial_(next_serial()) {}

std::span<const std::uint32_t> WordColumns::column(std::size_t index) const {
  thread_local Tile tile;
  const std::size_t height = words_.shape.front();
  // A line more than the height, which is often a power of two, keeps the columns in different sets
  // of the cache.
  const std::size_t pitch = height + kTileColumns;
  const std::size_t first = index - index % kTileColumns;
  if (tile.serial != serial_ || tile.first != first) {
    tile.words.resize(kTileColumns * pitch);
    tile.serial = serial_;
    tile.first = first;
    const std::size_t stride = words_.shape.back() * kWordBytes;
    const std::size_t count = std::min(kTileColumns, words_.shape.back() - first);
    const std::byte* corner = words_.bytes.data() + first * kWordBytes;
    std::uint32_t* out = tile.words.data();
    for (std::size_t row = 0; row < height; ++row) {
      if (row + kRowsAhead < height) {
        const std::byte* ahead = corner + (row + kRowsAhead) * stride;
        prefetch(ahead);
        prefetch(ahead + count * kWordBytes - 1);
      }
      const std::byte* line = corner + row * stride;
      for (std::size_t k = 0; k < count; ++k) {
        out[k * pitch + row] = load_unaligned<std::uint32_t>(line + k * kWordBytes);
      }
    }
  }
  return std::span(tile.words).subspan((index - first) * pitch, height);
}

}  // namespace nybble::quantized
