#pragma once

#include <cstddef>
#include <cstdint>

#include "quant/encoding.h"

namespace nybble {

inline constexpr int kMostSpanGroups = 16;

// One row's part of a span's header.
struct SpanHeader {
  float scale = 0;
  float offset = 0;
  std::int8_t subs[2 * kMostSpanGroups];  // the sub-scales, then the sub-offsets
};

// `r` is the row within its panel, and `span` the span's first byte.
void write_header(const Encoding& encoding, const PanelLayout& layout, const SpanHeader& header,
                  std::size_t r, std::byte* span);
void read_header(const Encoding& encoding, const PanelLayout& layout, const std::byte* span,
                 std::size_t r, SpanHeader& header);

}  // namespace nybble
