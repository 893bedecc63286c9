#pragma once

#include <cstdint>

// The levels of the codebooks, as the 16 bytes that a vector lookup takes.

namespace nybble {

// Quantiles of the normal distribution, in 127ths of the largest.
inline constexpr std::int8_t kNf3Levels[16] = {-127, -61, -28, 0, 20, 43, 71, 127};
inline constexpr std::int8_t kNf4Levels[16] = {-127, -88, -67, -50, -36, -23, -12, 0,
                                               10,   20,  31,  43,  56,  71,  92,  127};

inline constexpr std::int8_t kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                               1,    13,   25,  38,  53,  69,  89,  113};

// Floats of a sign, two exponent bits and a mantissa, in units of their smallest step. E2M3's
// magnitudes 0 to 15 are their own codes, and these follow.
inline constexpr std::int8_t kE2m1Levels[16] = {0, 1,  2,  3,  4,  6,  8,  12,
                                                0, -1, -2, -3, -4, -6, -8, -12};
inline constexpr std::int8_t kE2m3UpperLevels[16] = {16, 18, 20, 22, 24, 26, 28, 30,
                                                     32, 36, 40, 44, 48, 52, 56, 60};

}  // namespace nybble
