#pragma once

// The ways of rounding a value, already divided by its scale. Each has level(x), the nearest level,
// and code(x), its code; `low` and `high` are its ends. See panel_blocks.h for how this is
// compiled.

#include <bit>
#include <cmath>
#include <cstdint>

#include "quant/panel_blocks.h"

namespace nybble {
namespace {

inline float lesser(float a, float b) { return a < b ? a : b; }  // b if a is NaN
inline float greater(float a, float b) { return a > b ? a : b; }
inline float nearest_whole(float x, float low, float high) {
  return lesser(greater(x, low), high) + kRounder - kRounder;
}

struct EvenGrid {
  float level(float x) const { return nearest_whole(x, low, high); }
  int code(float x) const { return static_cast<int>(level(x) - low); }

  float low;
  float high;
};

// Of rising levels.
template <int kCount>
struct TableGrid {
  explicit TableGrid(const std::int8_t* table) : low(table[0]), high(table[kCount - 1]) {
    for (int i = 1; i < kCount; ++i) {
      bounds[i] = static_cast<float>(table[i - 1] + table[i]) / 2;
      rises[i] = static_cast<float>(table[i] - table[i - 1]);
    }
  }

  float level(float x) const {
    float result = low;
#pragma GCC unroll 16
    for (int i = 1; i < kCount; ++i) result += x > bounds[i] ? rises[i] : 0;
    return result;
  }
  int code(float x) const {
    int result = 0;
#pragma GCC unroll 16
    for (int i = 1; i < kCount; ++i) result += x > bounds[i] ? 1 : 0;
    return result;
  }

  float low;
  float high;
  float bounds[kCount] = {};
  float rises[kCount] = {};
};

// A sign, an exponent and a mantissa, with subnormals.
struct FloatGrid {
  FloatGrid(int bits, int mantissa_bits, float normal, float largest)
      : low(-largest),
        high(largest),
        smallest_normal(normal),
        sign_bit(bits - 1),
        dropped_bits(23 - mantissa_bits) {}

  // The power of two whose last mantissa bit is one step of the grid at this magnitude.
  float rounder(float magnitude) const {
    const auto exponent = std::bit_cast<std::int32_t>(greater(magnitude, smallest_normal)) >> 23;
    return std::bit_cast<float>((exponent + dropped_bits) << 23);
  }
  float level(float x) const {
    const float magnitude = lesser(std::fabs(x), high);
    const float big = rounder(magnitude);
    return std::copysign(magnitude + big - big, x);
  }
  // The steps taken within this binade, plus those of the binades below.
  int code(float x) const {
    const float magnitude = lesser(std::fabs(x), high);
    const auto big = std::bit_cast<std::int32_t>(rounder(magnitude));
    const int steps = std::bit_cast<std::int32_t>(magnitude + rounder(magnitude)) - big;
    const int below = (big - std::bit_cast<std::int32_t>(rounder(0))) >> dropped_bits;
    return steps + below + (x < 0 ? 1 << sign_bit : 0);
  }

  float low;
  float high;
  float smallest_normal;
  int sign_bit;
  int dropped_bits;
};

}  // namespace
}  // namespace nybble
