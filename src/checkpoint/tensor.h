#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "quant/weight.h"

namespace nybble {

// One stored tensor, row-major, in a file or in memory.
struct Tensor {
  std::string type;                // as safetensors names it: "F32", "BF16", "U8"...
  std::vector<std::size_t> shape;  // of a packed matrix, its rows and columns
  std::optional<Encoding> packed;  // set if the bytes are a PackedMatrix
  std::span<const std::byte> bytes;
  Weight::Backing backing;

  // If set, it stands in for the bytes. It has the elements of `shape` in row-major order, and a
  // matrix has one row per output whichever layout its family names.
  SharedRows source;

  // Set if the file records no shape: gives the matrix, or throws if its bytes do not fit.
  std::function<Tensor(int rows, int columns)> with_shape;

  bool optional = false;  // a model that does not ask for it loses nothing
};

// What each file format is reduced to: tensors by their Hugging Face names.
using Tensors = std::map<std::string, Tensor, std::less<>>;

// The bytes of one element. 0 for an unknown type, which matters only if a model asks for it.
std::size_t element_bytes(std::string_view type);

std::optional<FloatType> float_type(std::string_view type);

// Throws, naming `what`, if the count overflows.
std::size_t element_count(std::span<const std::size_t> shape, std::string_view what);

// "[2, 3]"
std::string describe_shape(std::span<const std::size_t> shape);

}  // namespace nybble
