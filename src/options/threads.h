#pragma once

#include "base/error.h"

namespace nybble {

// Throws unless a caller may ask for so many. 0 stands for one on every core.
inline void check_threads(int threads) {
  constexpr int kMaxThreads = 1024;
  if (threads < 0 || threads > kMaxThreads) {
    fail(ErrorKind::invalid_argument,
         "threads is {}, but must be from 1 to {}, or 0 for every core", threads, kMaxThreads);
  }
}

}  // namespace nybble
