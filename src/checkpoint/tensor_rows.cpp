#include "checkpoint/tensor_rows.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/checked.h"
#include "checkpoint/computed_rows.h"

namespace nybble {
namespace {

SharedRows recut(const SharedRows& source, int rows, int columns) {
  const auto read = [source](int row, std::span<float> out) {
    std::vector<float> stored(source->columns());
    for (std::size_t at = row * out.size(); !out.empty();) {
      source->read_row(static_cast<int>(at / stored.size()), stored);
      const std::span<const float> rest = std::span(stored).subspan(at % stored.size());
      const std::size_t count = std::min(rest.size(), out.size());
      std::ranges::copy(rest.first(count), out.begin());
      out = out.subspan(count);
      at += count;
    }
  };
  const Encoding stored = source->encoding();
  return computed_rows(rows, columns, read, nullptr, is_quantized(stored) ? Encoding::f32 : stored);
}

}  // namespace

int matrix_side(std::size_t extent, std::string_view what) {
  if (extent == 0 || std::cmp_greater(extent, kLongestSide)) {
    fail(ErrorKind::bad_file, "{} has a side of {}, but must have 1 to {}", what, extent,
         kLongestSide);
  }
  return static_cast<int>(extent);
}

DenseMatrix dense_matrix(const Tensor& tensor, int rows, int columns, std::string_view what) {
  const std::optional<FloatType> type = float_type(tensor.type);
  if (!type) {
    fail(ErrorKind::unsupported,
         "{} has type {}, where Nybble reads F32, F16 and BF16; use the model's original weights",
         what, tensor.type);
  }
  const std::size_t elements = static_cast<std::size_t>(rows) * static_cast<std::size_t>(columns);
  if (const std::size_t bytes = checked_multiply(elements, float_bytes(*type), what);
      bytes != tensor.bytes.size()) {
    fail(ErrorKind::bad_file, "{} has {} bytes, not its shape's {}", what, tensor.bytes.size(),
         bytes);
  }
  return {.type = *type,
          .rows = rows,
          .columns = columns,
          .data = tensor.bytes.data(),
          .row_stride = static_cast<std::size_t>(columns)};
}

SharedRows tensor_rows(const Tensor& tensor, int rows, int columns, std::string_view what) {
  SharedRows source = tensor.source;
  if (!source && tensor.packed) {
    source = rows_of(PackedMatrix{.encoding = *tensor.packed,
                                  .rows = matrix_side(tensor.shape.front(), what),
                                  .columns = matrix_side(tensor.shape.back(), what),
                                  .data = tensor.bytes.data()},
                     tensor.backing);
  }
  if (!source) return rows_of(dense_matrix(tensor, rows, columns, what), tensor.backing);
  return source->columns() == columns ? source : recut(source, rows, columns);
}

Tensor tensor_of(SharedRows source) {
  Tensor tensor{.type = encoding_name(source->encoding()),
                .shape = {static_cast<std::size_t>(source->rows()),
                          static_cast<std::size_t>(source->columns())}};
  tensor.source = std::move(source);
  return tensor;
}

DenseMatrix transposed(DenseMatrix matrix) {
  std::swap(matrix.rows, matrix.columns);
  std::swap(matrix.row_stride, matrix.column_stride);
  return matrix;
}

}  // namespace nybble
