#pragma once

#include "base/isa.h"
#include "base/thread_pool.h"

namespace nybble::cpu {

struct MachineLimits {
  double bytes_per_second = 0;          // read from main memory
  double multiply_adds_per_second = 0;  // in 8-bit integers, with nothing else to do
};

// The best of a few short trials on all the pool's threads. Takes about half a second and, for
// that time, up to 1 GB of memory. Only the multiply-adds depend on `isa`: the bandwidth is the
// memory's own, and is read with the widest vectors that the processor has.
MachineLimits measure_limits(ThreadPool& pool, Isa isa);

}  // namespace nybble::cpu
