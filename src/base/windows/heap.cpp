#include "base/heap.h"

#include <malloc.h>

namespace nybble {

// Windows has one heap for all threads, and takes large blocks straight from the system.
void keep_heap_small() {}

void trim_heap() { _heapmin(); }

}  // namespace nybble
