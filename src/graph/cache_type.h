#pragma once

#include <string_view>

#include "graph/backend.h"

namespace nybble {

std::string_view cache_type_name(CacheType type);

// Throws for a name that is none of theirs. "auto" is the caller's to settle.
CacheType parse_cache_type(std::string_view name);

// Whether keys and values are held as codes and scales. It has internal linkage because kernels
// call it.
static constexpr bool is_quantized(CacheType type) {
  return type != CacheType::f16 && type != CacheType::f32;
}

// For a device that keeps floats only.
void refuse_quantized_cache(CacheType type, std::string_view device);

}  // namespace nybble
