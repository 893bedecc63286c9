#pragma once

#include <cstddef>

namespace nybble {

// What a load counts besides its plan: the tokenizer, the sampler and the program itself.
inline constexpr std::size_t kUnplannedBytes = 100'000'000;

// Cached prefixes fill a cache in time, so a default size leaves some of what is free to others.
inline constexpr double kShareOfFreeMemory = 0.75;

}  // namespace nybble
