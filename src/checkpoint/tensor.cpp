#include "checkpoint/tensor.h"

#include <fmt/format.h>

#include "base/checked.h"

namespace nybble {

std::size_t element_bytes(std::string_view type) {
  if (type == "BOOL" || type == "U8" || type == "I8" || type.starts_with("F8_")) return 1;
  if (type == "F16" || type == "BF16" || type == "I16" || type == "U16") return 2;
  if (type == "F32" || type == "I32" || type == "U32") return 4;
  if (type == "F64" || type == "I64" || type == "U64" || type == "C64") return 8;
  return 0;
}

std::optional<FloatType> float_type(std::string_view type) {
  if (type == "F32") return FloatType::f32;
  if (type == "F16") return FloatType::f16;
  if (type == "BF16") return FloatType::bf16;
  return std::nullopt;
}

std::size_t element_count(std::span<const std::size_t> shape, std::string_view what) {
  std::size_t count = 1;
  for (const std::size_t extent : shape) count = checked_multiply(count, extent, what);
  return count;
}

std::string describe_shape(std::span<const std::size_t> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

}  // namespace nybble
