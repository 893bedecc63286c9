#include "rounding/calibration/matrix.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/dispatch.h"
#include "backends/cpu/product_runner.h"
#include "base/checked.h"
#include "checkpoint/tensor_rows.h"
#include "quant/pack.h"

namespace nybble::calibration {
namespace {

// A band of the left factor and a unit of the right one then fit in the second-level cache.
constexpr int kDepth = 512;
constexpr int kBlock = 128;

// The right factor of products, packed as a matrix of weights: one row for each output.
class RightFactor {
 public:
  RightFactor(const DenseMatrix& weights, ThreadPool& pool)
      : pool_(pool),
        depth_(weights.columns),
        bytes_(packed_bytes(Encoding::f32, weights.rows, weights.columns)) {
    pack_matrix("of calibration", *rows_of(weights, {}), Encoding::f32, {}, pool, bytes_.data());
  }

  void negate() {
    for (float& x : std::span(bytes_.as<float>(), bytes_.size() / sizeof(float))) x = -x;
  }

  // out += a times the first out.columns outputs.
  void multiply_add(const View& a, const View& out) const {
    cpu::Product product{.main = {{Encoding::f32, out.columns, depth_, bytes_.data()}},
                         .residual = {out.data, out.stride},
                         .out = {out.data, out.stride}};
    cpu::ProductRunner(cpu::kernels_for(preferred_isa()), pool_, a.rows, depth_)
        .run({&product, 1}, {a.data, a.stride}, a.rows);
  }

 private:
  ThreadPool& pool_;
  int depth_;
  Buffer bytes_;
};

DenseMatrix as_weights(const View& view) {
  return {.rows = view.rows,
          .columns = view.columns,
          .data = reinterpret_cast<const std::byte*>(view.data),
          .row_stride = view.stride};
}

float dot(const float* a, const float* b, int count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// The first `count` entries of a row of L, from those of the matrix and the rows of L above.
void solve_row(const View& above, std::span<float> row, int count) {
  for (int j = 0; j < count; ++j) {
    row[j] = (row[j] - dot(row.data(), above[j].data(), j)) / above[j][j];
  }
}

}  // namespace

Matrix::Matrix(int row_count, int column_count, Rows layout) {
  rows = row_count;
  columns = column_count;
  stride = layout == Rows::padded ? 16 * (divide_up<std::size_t>(columns, 16) | 1) : columns;
  floats_ = Buffer(sizeof(float) * rows * stride);
  data = floats_.as<float>();
}

void multiply_add(const View& a, const View& b, const View& out, ThreadPool& pool) {
  for (int first = 0; first < a.columns; first += kDepth) {
    const int depth = std::min(kDepth, a.columns - first);
    RightFactor(transposed(as_weights(b.part(first, depth, 0, b.columns))), pool)
        .multiply_add(a.part(0, a.rows, first, depth), out);
  }
}

void add_covariance(const View& x, const View& out, ThreadPool& pool) {
  const Matrix left(kBlock, kDepth, Matrix::Rows::padded);
  for (int first = 0; first < x.rows; first += kDepth) {
    const View piece = x.part(first, std::min(kDepth, x.rows - first), 0, x.columns);
    const RightFactor right(transposed(as_weights(piece)), pool);
    for (int row = 0; row < x.columns; row += kBlock) {
      const int count = std::min(kBlock, x.columns - row);
      pool.for_ranges(count, 16, [&](int begin, int end, int /*thread*/) {
        for (int token = 0; token < piece.rows; ++token) {
          for (int i = begin; i < end; ++i) left[i][token] = piece[token][row + i];
        }
      });
      right.multiply_add(left.part(0, count, 0, piece.rows), out.part(row, count, 0, row + count));
    }
  }
}

void factor_cholesky(const View& matrix, ThreadPool& pool) {
  for (int first = 0; first < matrix.rows; first += kBlock) {
    const int size = std::min(kBlock, matrix.rows - first);
    const View strip = matrix.part(first, matrix.rows - first, first, size);
    // Rounding could take a pivot to zero.
    std::vector<float> floors(size);
    for (int i = 0; i < size; ++i) floors[i] = 1e-5F * strip[i][i];

    for (int done = 0; done < first; done += kDepth) {
      const int depth = std::min(kDepth, first - done);
      RightFactor right(as_weights(matrix.part(first, size, done, depth)), pool);
      right.negate();
      right.multiply_add(matrix.part(first, strip.rows, done, depth), strip);
    }
    for (int i = 0; i < size; ++i) {
      const std::span<float> row = strip[i];
      solve_row(strip, row, i);
      row[i] = std::sqrt(std::max(row[i] - dot(row.data(), row.data(), i), floors[i]));
    }
    pool.for_ranges(strip.rows - size, 16, [&](int begin, int end, int /*thread*/) {
      for (int i = begin; i < end; ++i) solve_row(strip, strip[size + i], size);
    });
  }
}

}  // namespace nybble::calibration
