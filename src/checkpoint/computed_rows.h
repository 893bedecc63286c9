#pragma once

#include <functional>
#include <span>
#include <vector>

#include "quant/row_source.h"

// Matrices that are made of others when they are read.
namespace nybble {

using RowReader = std::function<void(int row, std::span<float> out)>;

// `encoding` is a float type. `origin`, if any, has the same rows, and is released with them.
SharedRows computed_rows(int rows, int columns, RowReader read, SharedRows origin = nullptr,
                         Encoding encoding = Encoding::f32);

// Each row is made from the same row of `source`.
SharedRows mapped_rows(const SharedRows& source, int columns,
                       std::function<void(std::span<const float>, std::span<float>)> map,
                       Encoding encoding = Encoding::f32);

// A matrix that owns its row-major `values`.
SharedRows owned_rows(std::vector<float> values, int rows);

// Stacks equally wide matrices vertically. Null if their codes differ in kind.
SharedRows stack_rows(std::vector<SharedRows> parts);

// Reads the whole matrix, row-major.
std::vector<float> read_floats(const RowSource& source);

// Compares two matrices of one shape. Reads them only up to the first difference.
bool same_values(const RowSource& first, const RowSource& second);

}  // namespace nybble
