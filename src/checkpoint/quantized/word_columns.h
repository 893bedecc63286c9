#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "checkpoint/tensor.h"

namespace nybble::quantized {

// The columns of a row-major matrix of 32-bit words. GPTQ and AWQ store an output down a column,
// where each word costs a cache line, so each thread turns 16 columns at a time and keeps them.
class WordColumns {
 public:
  explicit WordColumns(Tensor words);

  const Tensor& tensor() const { return words_; }

  // Valid until this thread's next call, on any matrix.
  std::span<const std::uint32_t> column(std::size_t index) const;

 private:
  Tensor words_;
  std::uint64_t serial_;  // unlike an address, never that of an earlier matrix
};

}  // namespace nybble::quantized
