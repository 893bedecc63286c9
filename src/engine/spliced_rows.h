#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/layout.h"
#include "engine/page_table.h"

namespace nybble {

// Negative, so that it is no token's.
RowKey key_of(std::span<const std::byte> bytes);

// Sequence::scope for a Request::cache_scope.
std::int64_t scope_of(std::string_view cache_scope);

// Embeddings that are checked and hashed once, however many requests use them.
struct KeyedRows {
  // Throws if a value is not finite.
  KeyedRows(std::vector<float> rows, int width);

  std::vector<float> values;
  std::vector<RowKey> keys;  // one per row
};

// The first `count` of `rows` take the place of prompt[first], prompt[first + 1] and so on.
struct PlacedRows {
  int first = 0;
  int count = 0;
  int columns = 0;  // unless 0, they are a picture that is so many tokens wide
  std::shared_ptr<const KeyedRows> rows;
};

// Qwen2-VL's rule: a picture's tokens share their place in time, and have their row and column on
// the other two axes. Text goes on after the largest coordinate. Pictures must be in order.
RowLayout picture_layout(std::span<const PlacedRows> placed);

// What joins a request inside the library.
struct Supplement {
  std::vector<PlacedRows> rows;  // within the prompt
  int encoded_images = 0;
  double image_seconds = 0;
  // Gets the prompt's cache on the engine's thread, before any event. See cache_dump.h.
  std::function<void(std::string_view)> dump_to;
};

}  // namespace nybble
