#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace nybble {

enum class FloatType : std::uint8_t { f32, f16, bf16 };

constexpr std::size_t float_bytes(FloatType type) { return type == FloatType::f32 ? 4 : 2; }

// A view of plain floats as a checkpoint stores them, at any alignment. Strides count elements,
// so a transposed matrix and a run of rows are views too.
struct DenseMatrix {
  FloatType type = FloatType::f32;
  int rows = 0;
  int columns = 0;
  const std::byte* data = nullptr;
  std::size_t row_stride = 0;
  std::size_t column_stride = 1;
};

// At most `count` rows, from `first` on.
DenseMatrix some_rows(DenseMatrix matrix, int first, int count);

// `out` has matrix.columns elements.
void decode_row(const DenseMatrix& matrix, int row, std::span<float> out);

}  // namespace nybble
