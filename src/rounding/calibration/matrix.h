#pragma once

#include <cstddef>
#include <span>

#include "base/buffer.h"
#include "base/thread_pool.h"

// Dense algebra in f32, on the CPU back end's product kernels.
namespace nybble::calibration {

// A rectangle of floats, whose rows are `stride` apart.
struct View {
  float* data = nullptr;
  int rows = 0;
  int columns = 0;
  std::size_t stride = 0;

  std::span<float> operator[](int row) const {
    return {data + row * stride, static_cast<std::size_t>(columns)};
  }
  View part(int row, int row_count, int column, int column_count) const {
    return {data + row * stride + column, row_count, column_count, stride};
  }
};

// Starts as zeros.
class Matrix : public View {
 public:
  // Padded rows spread a column over the cache's sets.
  enum class Rows : bool { adjacent, padded };

  Matrix() = default;
  Matrix(int row_count, int column_count, Rows layout = Rows::adjacent);

 private:
  Buffer floats_;
};

// out += a b
void multiply_add(const View& a, const View& b, const View& out, ThreadPool& pool);

// Adds x^T x to the lower triangle of `out`. What lies above it is left undefined.
void add_covariance(const View& x, const View& out, ThreadPool& pool);

// Replaces the lower triangle of a positive definite matrix by L, where L L^T is the matrix.
void factor_cholesky(const View& matrix, ThreadPool& pool);

}  // namespace nybble::calibration
