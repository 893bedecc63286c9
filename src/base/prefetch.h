#pragma once

namespace nybble {

// A hint, harmless at any address. Internal linkage, for the reason given in half.h.
__attribute__((always_inline)) static inline void prefetch(const void* address) {
  __builtin_prefetch(address);
}

}  // namespace nybble
