#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace nybble::media {

// SHA-256, so that nobody can make an image that a cache takes for somebody else's.
using Digest = std::array<std::uint8_t, 32>;

Digest digest_of(std::string_view bytes);

}  // namespace nybble::media
