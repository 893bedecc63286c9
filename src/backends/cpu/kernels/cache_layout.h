#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/cache_type.h"

// How one key head's bytes lie in a page: a plane of keys, then a plane of values. A token's bytes
// depend on no other token, and no byte is shared between two.
//
// Floats, fp8 among them, lie as [16-token block][dimension][16] for keys and as
// [16-dimension block][token][16] for values, so both products run along the lanes.
//
// Integers lie in tiles of 16 tokens by 16 dimensions, as [token block][dimension block]. A tile is
// four steps of 16 lanes by 4 bytes. A lane of keys is a token, with four dimensions in each step;
// a lane of values is a dimension, with four tokens. In int4, two dimension blocks share a tile,
// the first in the low halves of its bytes.
//
// A quantized plane goes on with a bfloat16 scale for each token, and one of keys then with its
// exact channels, as [16-token block][channel][16] in f16.
//
// These functions have internal linkage because kernels call them.

namespace nybble::cpu {

// One key head of one state.
struct HeadCache {
  std::byte* keys = nullptr;  // in page 0
  std::byte* values = nullptr;
  std::size_t page_bytes = 0;
  int head_size = 0;
  CacheType type = CacheType::f16;
  int exact = 0;  // channels of the keys that stay out of the codes; at most half of them
  const int* exact_channels = nullptr;
};

inline constexpr std::size_t kTileBytes = 256;
inline constexpr std::size_t kTileStepBytes = 64;
inline constexpr std::size_t kScaleBytes = 2 * kPageTokens;

// What int4's codes stand for: the Lloyd-Max levels of a normal distribution, which is what the
// channels follow once they are mixed.
inline constexpr std::int8_t kNibbleLevels[16] = {-127, -96, -75, -58, -44, -31, -18, -6,
                                                  6,    18,  31,  44,  58,  75,  96,  127};

// fp8 has a sign, three bits of exponent and four of mantissa: mixed and scaled channels need
// little range. Moved up by this many bits, with the sign at the top, it is an f16.
inline constexpr int kFp8Shift = 6;

static constexpr std::uint16_t fp8_as_half(std::int8_t code) {
  return static_cast<std::uint16_t>(code * (1 << kFp8Shift) & (0x8000 | 0x7F << kFp8Shift));
}

static constexpr int padded_head(int head_size) { return (head_size + 15) / 16 * 16; }

// For each block of 16 tokens.
static constexpr int tiles_across(CacheType type, int head_size) {
  return type == CacheType::int4 ? (head_size + 31) / 32 : (head_size + 15) / 16;
}

// Of a plane's floats or codes, which come first in it.
static constexpr std::size_t element_bytes(CacheType type, int head_size) {
  const std::size_t width = type == CacheType::f32 ? 4 : type == CacheType::f16 ? 2 : 1;
  return width * kTileBytes * tiles_across(type, head_size) * (kPageTokens / 16);
}

static constexpr std::size_t value_plane_bytes(CacheType type, int head_size) {
  return element_bytes(type, head_size) + (is_quantized(type) ? kScaleBytes : 0);
}

// The exact channels start where a plane of values would end.
static constexpr std::size_t key_plane_bytes(CacheType type, int head_size, int exact) {
  return value_plane_bytes(type, head_size) + std::size_t{2} * kPageTokens * exact;
}

}  // namespace nybble::cpu
