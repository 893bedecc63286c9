#include "quant/dense.h"

#include <algorithm>

#include "base/half.h"
#include "base/unaligned.h"

namespace nybble {
namespace {

template <typename Element, typename Widen>
void widen_row(const DenseMatrix& row, float* out, Widen widen) {
  const std::byte* data = row.data;
  const auto each = [&](std::size_t stride) {
#pragma omp simd
    for (int k = 0; k < row.columns; ++k)
      out[k] = widen(load_unaligned<Element>(data + k * stride));
  };
  // A constant stride lets the usual case use vector loads.
  row.column_stride == 1 ? each(sizeof(Element)) : each(row.column_stride * sizeof(Element));
}

}  // namespace

DenseMatrix some_rows(DenseMatrix matrix, int first, int count) {
  matrix.data += first * matrix.row_stride * float_bytes(matrix.type);
  matrix.rows = std::min(count, matrix.rows - first);
  return matrix;
}

void decode_row(const DenseMatrix& matrix, int row, std::span<float> out) {
  const DenseMatrix one = some_rows(matrix, row, 1);
  switch (matrix.type) {
    case FloatType::f32:
      return widen_row<float>(one, out.data(), [](float x) { return x; });
    case FloatType::f16:
      return widen_row<std::uint16_t>(one, out.data(), [](auto x) { return from_half(x); });
    case FloatType::bf16:
      return widen_row<std::uint16_t>(one, out.data(), [](auto x) { return from_bfloat(x); });
  }
}

}  // namespace nybble
