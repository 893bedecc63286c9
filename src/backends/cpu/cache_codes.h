#pragma once

#include "backends/cpu/kernels/cache_layout.h"

// One token's keys and values in the cache, in any type. Every instruction set uses this code, so
// the same floats give the same bytes.

namespace nybble::cpu {

struct CacheSlot {
  PageId page = 0;
  int index = 0;  // in the page
};

// Mixing: multiplies padded_head(size) values by a fixed orthogonal matrix, which spreads an
// outlier channel over many. Dot products of two mixed vectors are unchanged.
void mix_channels(float* values, int head_size);
void unmix_channels(float* values, int head_size);

// Prepares a key or a query for quantizing: pads it, leaves out the exact channels, and mixes it.
// False if it was not finite.
bool mix_without_exact(const HeadCache& cache, const float* head, float* out);

// Writes to a quantized cache. False if the key or the value was not finite. `scratch` holds
// padded_head(head_size) floats.
bool encode_slot(const HeadCache& cache, CacheSlot slot, const float* key, const float* value,
                 float* scratch);

// The slot's key or value, dequantized. `out` holds padded_head(head_size) floats.
void decode_key(const HeadCache& cache, CacheSlot slot, float* out);
void decode_value(const HeadCache& cache, CacheSlot slot, float* out);

// Copies a key and its value bit for bit.
void copy_slot(const HeadCache& cache, CacheSlot from, CacheSlot to);

}  // namespace nybble::cpu
