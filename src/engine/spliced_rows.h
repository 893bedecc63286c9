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

// A hash that is negative, so that it equals no token's id.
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

// Embeddings spliced into a prompt: the first `count` of `rows` replace prompt[first], prompt[first
// + 1] and so on.
struct PlacedRows {
  int first = 0;
  int count = 0;
  int columns = 0;  // the width in tokens of the image that they form; 0 if none
  std::shared_ptr<const KeyedRows> rows;
};

// Qwen2-VL's M-RoPE: an image's tokens share one coordinate on the time axis, and have their row
// and column on the other two. Text continues after the largest coordinate. Images must be in
// order.
RowLayout picture_layout(std::span<const PlacedRows> placed);

// What the library adds to a user's request before the engine runs it.
struct Supplement {
  std::vector<PlacedRows> rows;  // within the prompt
  int encoded_images = 0;
  double image_seconds = 0;
  // Gets the prompt's cache on the engine's thread, before any event. See cache_dump.h.
  std::function<void(std::string_view)> dump_to;
};

}  // namespace nybble
