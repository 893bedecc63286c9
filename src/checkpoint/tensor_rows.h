#pragma once

#include <cstddef>
#include <string_view>

#include "checkpoint/tensor.h"
#include "quant/dense.h"

namespace nybble {

// No matrix has more rows or columns, so its sizes are ints.
inline constexpr int kLongestSide = 1 << 24;

// Throws, naming `what`, if `extent` is 0 or over kLongestSide.
int matrix_side(std::size_t extent, std::string_view what);

// A view of the tensor's bytes. Throws, naming `what`, unless they are that many floats.
DenseMatrix dense_matrix(const Tensor& tensor, int rows, int columns, std::string_view what);

// Any kind of tensor of rows x columns elements, cut into rows in the order that it has them.
SharedRows tensor_rows(const Tensor& tensor, int rows, int columns, std::string_view what);

// The matrix as a tensor.
Tensor tensor_of(SharedRows source);

DenseMatrix transposed(DenseMatrix matrix);

}  // namespace nybble
