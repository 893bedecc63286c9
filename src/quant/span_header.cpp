#include "quant/span_header.h"

#include <algorithm>
#include <cmath>

#include "base/half.h"
#include "base/unaligned.h"
#include "quant/planes.h"

namespace nybble {
namespace {

int sub_count(const Encoding& encoding, const PanelLayout& layout) {
  if (encoding.sub_bits == 0) return 0;
  return layout.span_groups * (encoding.offset == OffsetType::none ? 1 : 2);
}

}  // namespace

void write_header(const Encoding& encoding, const PanelLayout& layout, const SpanHeader& header,
                  std::size_t r, std::byte* span) {
  if (encoding.scale == ScaleType::f16) store_unaligned(span + 2 * r, to_half(header.scale));
  if (encoding.scale == ScaleType::f32) store_unaligned(span + 4 * r, header.scale);
  if (encoding.scale == ScaleType::power) {
    span[r] = static_cast<std::byte>(std::clamp(std::ilogb(header.scale), -128, 127) + 128);
  }
  std::byte* offsets = span + layout.offsets_at;
  if (encoding.offset == OffsetType::added) {
    store_unaligned(offsets + 2 * r, to_half(header.offset));
  }
  if (encoding.offset == OffsetType::zero_point) {
    offsets[r] = static_cast<std::byte>(std::lrint(header.offset));
  }
  std::byte* word = span + layout.subs_at + 4 * r;
  std::uint64_t pending = 0;
  for (int i = 0, count = sub_count(encoding, layout), bits = 0; i < count; ++i) {
    const std::uint64_t value = static_cast<std::uint8_t>(header.subs[i]);
    pending |= (value & ((1U << encoding.sub_bits) - 1)) << bits;
    bits += encoding.sub_bits;
    if (bits < 32) continue;
    store_unaligned(word, static_cast<std::uint32_t>(pending));
    word += kWordBytes;
    pending >>= 32;
    bits -= 32;
  }
}

void read_header(const Encoding& encoding, const PanelLayout& layout, const std::byte* span,
                 std::size_t r, SpanHeader& header) {
  const auto half = [&](const std::byte* all) {
    return from_half(load_unaligned<std::uint16_t>(all + 2 * r));
  };
  if (encoding.scale == ScaleType::f16) header.scale = half(span);
  if (encoding.scale == ScaleType::f32) header.scale = load_unaligned<float>(span + 4 * r);
  if (encoding.scale == ScaleType::power) {
    header.scale = std::ldexp(1.0F, std::to_integer<int>(span[r]) - 128);
  }
  const std::byte* offsets = span + layout.offsets_at;
  if (encoding.offset == OffsetType::added) header.offset = half(offsets);
  if (encoding.offset == OffsetType::zero_point) {
    header.offset = std::to_integer<std::uint8_t>(offsets[r]);
  }
  const std::byte* word = span + layout.subs_at + 4 * r;
  const int sign = encoding.offset == OffsetType::none ? (1 << encoding.sub_bits) / 2 : 0;
  std::uint64_t pending = 0;
  for (int i = 0, count = sub_count(encoding, layout), bits = 0; i < count; ++i) {
    if (bits < encoding.sub_bits) {
      pending |= std::uint64_t{load_unaligned<std::uint32_t>(word)} << bits;
      word += kWordBytes;
      bits += 32;
    }
    const auto value = static_cast<int>(pending & ((1U << encoding.sub_bits) - 1));
    header.subs[i] = static_cast<std::int8_t>((value ^ sign) - sign);
    pending >>= encoding.sub_bits;
    bits -= encoding.sub_bits;
  }
}

}  // namespace nybble
