#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "quant/weight.h"

namespace nybble {

struct LowRankUpdate;

// One stored tensor, row-major, in a file or in memory.
struct Tensor {
  std::string type;                // as safetensors names it: "F32", "BF16", "U8"...
  std::vector<std::size_t> shape;  // of a packed matrix, its rows and columns
  std::optional<Encoding> packed;  // set if the bytes are a PackedMatrix
  std::span<const std::byte> bytes;
  Weight::Backing backing;

  // Set if the file records no shape: gives the matrix, or throws if its bytes do not fit.
  std::function<Tensor(int rows, int columns)> with_shape;

  std::shared_ptr<const LowRankUpdate> update;  // an adapter's change to it
};

// What each file format is reduced to: tensors by their Hugging Face names.
using Tensors = std::map<std::string, Tensor, std::less<>>;

}  // namespace nybble
