#pragma once

// Makes the C library's allocator give freed memory back to the system. Both act on the whole
// process, so they are for a server, and not for a library inside another's program.
namespace nybble {

// From now on a large block goes back as soon as it is freed. Otherwise glibc keeps up to 64 MB for
// each thread that once freed one, where trim_heap() cannot reach it.
void keep_heap_small();

// Gives back the free pages that lie between blocks in use.
void trim_heap();

}  // namespace nybble
