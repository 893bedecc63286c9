#pragma once

#include <cstddef>
#include <cstdint>

// Where the bits of a block's integer codes lie. A block is a series of 64-byte words, each with
// 32 bits for every row. Step s is columns 4 s to 4 s + 3, one in each byte of those 32 bits. A
// code is cut into a low and a high plane of 8, 4, 2 or 1 bits, so that a shift and a mask bring
// out a whole step.
//
// Internal linkage, for the reason given in base/half.h.

namespace nybble {

inline constexpr int kBlockSteps = 8;
inline constexpr std::size_t kWordBytes = 64;
inline constexpr std::uint32_t kSignBits = 0x80808080U;  // 8-bit codes are stored as signed bytes

struct Plane {
  int bits;
  int first_word;
};

static constexpr Plane low_plane(int bits) { return {bits == 8 ? 8 : bits >= 4 ? 4 : 2, 0}; }
static constexpr Plane high_plane(int bits) {
  return {bits - low_plane(bits).bits, low_plane(bits).bits};
}

static constexpr int word_of(Plane plane, int step) {
  return plane.first_word + step * plane.bits / 8;
}
static constexpr int shift_of(Plane plane, int step) { return step * plane.bits % 8; }
static constexpr std::uint32_t mask_of(Plane plane) {
  return ((1U << plane.bits) - 1) * 0x01010101U;
}

}  // namespace nybble
