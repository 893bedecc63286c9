#pragma once

#include <span>

#include "base/isa.h"

namespace nybble {

// 1 / sqrt(32)
inline constexpr float kHadamardGain = 0.176776695F;

// Multiplies each whole block of 32 values by the orthonormal Hadamard matrix, which is its own
// inverse. Every instruction set gives the same bits.
using Hadamard = void (*)(std::span<float> values);

Hadamard hadamard_for(Isa isa);

}  // namespace nybble
