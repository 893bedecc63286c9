#include "base/heap.h"

#include <cstdlib>  // defines __GLIBC__

#if defined(__GLIBC__)
#include <malloc.h>
#endif

// Other C libraries have none of these calls, and give memory back by themselves.
namespace nybble {

void keep_heap_small() {
#if defined(__GLIBC__)
  // glibc starts with these values, and raises them as it goes unless they were set.
  constexpr int kLargeBlockBytes = 128 << 10;
  mallopt(M_MMAP_THRESHOLD, kLargeBlockBytes);
  mallopt(M_TRIM_THRESHOLD, kLargeBlockBytes);
  // Small blocks in the "fast bins" are not merged, so a freed tree of JSON would stay resident.
  mallopt(M_MXFAST, 0);
#endif
}

void trim_heap() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

}  // namespace nybble
