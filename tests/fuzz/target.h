#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace nybble::fuzz {

// Each fuzzer defines this. It may throw nybble::Error for an input that it refuses; any other
// exception is a fault.
void read_input(std::string_view input);

// Stops at a promise that the product broke.
inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", promise);
  std::abort();
}

}  // namespace nybble::fuzz
