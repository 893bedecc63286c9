#pragma once

#include <cstdint>

namespace nybble {

enum class System : std::uint8_t { posix, windows };

// For advice to the user that differs between systems. Calls that differ belong in this folder.
#if defined(_WIN32)
inline constexpr System kThisSystem = System::windows;
#else
inline constexpr System kThisSystem = System::posix;
#endif

}  // namespace nybble
