#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "quant/dense.h"

// The element types and shapes of tensors. Types have the names that safetensors gives them.
namespace nybble {

// 0 for a type that is not known here, which matters only if a model asks for the tensor.
std::size_t element_bytes(std::string_view type);

std::optional<FloatType> float_type(std::string_view type);

// Throws, naming `what`, if the count overflows.
std::size_t element_count(std::span<const std::size_t> shape, std::string_view what);

// "[2, 3]"
std::string describe_shape(std::span<const std::size_t> shape);

}  // namespace nybble
