#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "checkpoint/tensor.h"

namespace nybble::quantized {

// Reads the columns of a row-major matrix of 32-bit words. GPTQ and AWQ store each output down a
// column, where every word costs a cache line. So each thread transposes 16 columns at a time, and
// keeps them for its next calls.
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
