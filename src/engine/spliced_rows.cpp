#include "engine/spliced_rows.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace nybble {

RowKey key_of(std::span<const std::byte> bytes) {
  const std::size_t hash =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  return -1 - static_cast<RowKey>(hash >> 1);
}

std::int64_t scope_of(std::string_view cache_scope) {
  return static_cast<std::int64_t>(std::hash<std::string_view>()(cache_scope) >> 2);
}

KeyedRows::KeyedRows(std::vector<float> rows, int width) : values(std::move(rows)) {
  if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) {
    fail(ErrorKind::invalid_argument, "a splice holds a value that is not finite");
  }
  for (std::size_t first = 0; first < values.size(); first += width) {
    keys.push_back(key_of(std::as_bytes(std::span(values).subspan(first, width))));
  }
}

RowLayout picture_layout(std::span<const PlacedRows> placed) {
  RowLayout layout;
  int next = 0;
  for (const PlacedRows& picture : placed) {
    if (picture.columns == 0) continue;
    for (; std::ssize(layout.given) < picture.first; ++next)
      layout.given.push_back({next, next, next});
    for (int row = 0; row < picture.count; ++row) {
      layout.given.push_back({next, next + row / picture.columns, next + row % picture.columns});
    }
    next += std::max(picture.columns, picture.count / picture.columns);
  }
  layout.next = {next, next, next};
  return layout;
}

}  // namespace nybble
