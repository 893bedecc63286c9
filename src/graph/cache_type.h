#pragma once

#include <string_view>

#include "graph/backend.h"

namespace nybble {

std::string_view cache_type_name(CacheType type);

// Throws for an unknown name. The caller must resolve "auto" first.
CacheType parse_cache_type(std::string_view name);

// Whether keys and values are held as codes and scales. It has internal linkage because kernels
// call it.
static constexpr bool is_quantized(CacheType type) {
  return type != CacheType::f16 && type != CacheType::f32;
}

// Throws if `type` is quantized. For a device whose cache holds only floats.
void refuse_quantized_cache(CacheType type, std::string_view device);

}  // namespace nybble
