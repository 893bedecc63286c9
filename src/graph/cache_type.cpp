#include "graph/cache_type.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace nybble {
namespace {

// In the order of CacheType.
constexpr std::array<std::string_view, 5> kCacheTypeNames = {"f16", "f32", "int8", "fp8", "int4"};

}  // namespace

std::string_view cache_type_name(CacheType type) {
  return kCacheTypeNames[static_cast<std::size_t>(type)];
}

CacheType parse_cache_type(std::string_view name) {
  const auto index = std::ranges::find(kCacheTypeNames, name) - kCacheTypeNames.begin();
  if (index == std::ssize(kCacheTypeNames)) {
    fail(ErrorKind::invalid_argument,
         "the kv-cache type is \"{}\", but must be auto, f32, f16, int8, fp8 or int4", name);
  }
  return static_cast<CacheType>(index);
}

void refuse_quantized_cache(CacheType type, std::string_view device) {
  if (!is_quantized(type)) return;
  fail(ErrorKind::invalid_argument,
       "the kv-cache type {} cannot be used on {}, whose cache is in floats; use f16 or the device "
       "cpu",
       cache_type_name(type), device);
}

}  // namespace nybble
