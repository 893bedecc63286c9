#include "rounding/calibration/rounding.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "nybble/error.h"
#include "support/random_graph.h"
#include "support/random_transform.h"

namespace nybble::calibration {
namespace {

using testing::RandomSource;

Matrix random_matrix(RandomSource& random, int rows, int columns) {
  Matrix matrix(rows, columns, Matrix::Rows::padded);
  for (int row = 0; row < rows; ++row)
    std::ranges::copy(random.floats(columns), matrix[row].begin());
  return matrix;
}

TEST(Matrix, ProductsEqualTheirDefinitions) {
  RandomSource random(1);
  ThreadPool pool(3);
  const Matrix a = random_matrix(random, 70, 600);
  const Matrix b = random_matrix(random, 600, 150);
  const Matrix product(70, 150);
  const Matrix covariance(150, 150);
  multiply_add(a, b, product, pool);
  add_covariance(b, covariance, pool);
  for (int trial = 0; trial < 500; ++trial) {
    const int row = random.between(0, 69);
    const int high = random.between(0, 149);
    const int low = random.between(0, high);
    double products = 0;
    double squares = 0;
    for (int k = 0; k < 600; ++k) {
      products += a[row][k] * b[k][high];
      squares += b[k][high] * b[k][low];
    }
    ASSERT_NEAR(product[row][high], products, 1e-3);
    ASSERT_NEAR(covariance[high][low], squares, 2e-3);
  }
}

TEST(Matrix, CholeskyGivesTheMatrixBack) {
  RandomSource random(2);
  ThreadPool pool(2);
  for (const int size : {1, 17, 700}) {
    const Matrix x = random_matrix(random, size + 100, size);
    const Matrix matrix(size, size);
    const Matrix factor(size, size, Matrix::Rows::padded);
    add_covariance(x, matrix, pool);
    add_covariance(x, factor, pool);
    factor_cholesky(factor, pool);
    for (int trial = 0; trial < 500; ++trial) {
      const int row = random.between(0, size - 1);
      const int column = random.between(0, row);
      double sum = 0;
      for (int k = 0; k <= column; ++k) sum += factor[row][k] * factor[column][k];
      ASSERT_NEAR(sum, matrix[row][column], 1e-2);
    }
  }
}

// Inputs that lie close to a few directions, as a model's do.
class Rounding : public ::testing::Test {
 protected:
  static constexpr int kColumns = 300;

  Rounding() {
    const Matrix directions = random_matrix(random, 40, kColumns);
    multiply_add(random_matrix(random, x.rows, 40), directions, x, pool);
  }

  Matrix factor_under(const InputTransform& transform) {
    const Matrix inputs(x.rows, kColumns);
    for (int row = 0; row < x.rows; ++row) transform.apply(x[row].data(), 0, inputs[row]);
    Matrix factor(kColumns, kColumns);
    add_covariance(inputs, factor, pool);
    factor_cholesky(factor, pool);
    return factor;
  }

  double output_error(const RowSource& rounded, const RowSource& exact) {
    const Matrix errors(kColumns, exact.rows());
    std::vector<float> a(kColumns);
    std::vector<float> b(kColumns);
    for (int row = 0; row < exact.rows(); ++row) {
      rounded.read_row(row, a);
      exact.read_row(row, b);
      for (int i = 0; i < kColumns; ++i) errors[i][row] = a[i] - b[i];
    }
    const Matrix outputs(x.rows, exact.rows());
    multiply_add(x, errors, outputs, pool);
    double sum = 0;
    for (const float error : std::span(outputs.data, outputs.rows * outputs.stride)) {
      sum += error * error;
    }
    return sum;
  }

  RandomSource random{3};
  ThreadPool pool{2};
  Matrix x = random_matrix(random, 900, kColumns);
};

TEST_F(Rounding, FeedbackBeatsPlainRoundingInEveryIntegerEncoding) {
  std::vector<Encoding> encodings(all_encodings().begin(), all_encodings().end());
  for (const int group : {96, kWholeRow}) {
    encodings.push_back(with_group(Encoding::sym_int4, group).value());
  }
  std::erase_if(encodings, [](Encoding encoding) { return !is_integer(encoding); });
  const SharedTransform transform = testing::random_transform(random, kColumns);
  const Matrix factor = factor_under(*transform);
  for (const Encoding encoding : encodings) {
    const Weight weight = random.linear(21, kColumns, encoding).weight;
    weight.set_transform(transform);
    const double plain = output_error(*rows_of(weight.pack(pool), {}), *weight.source());
    const SharedRows rounded = round_with_feedback(weight, transform, factor, pool);
    EXPECT_EQ(rounded->encoding(), encoding);
    EXPECT_LT(output_error(*rounded, *weight.source()), 0.4 * plain) << encoding_name(encoding);
  }
}

TEST_F(Rounding, EveryRowOfATallMatrixIsRoundedAlikeOnAnyThreadCount) {
  const SharedTransform transform = testing::random_transform(random, kColumns, 6);
  const Matrix factor = factor_under(*transform);
  const Weight tall = random.linear(1040, kColumns, Encoding::sym_int4).weight;
  const Weight end("end", take_rows(tall.source(), 1024, 16));
  end.set_encoding(Encoding::sym_int4);
  ThreadPool one(1);
  std::vector<float> a(kColumns);
  std::vector<float> b(kColumns);
  round_with_feedback(tall, transform, factor, pool)->read_row(1039, a);
  round_with_feedback(end, transform, factor, one)->read_row(15, b);
  EXPECT_EQ(a, b);
}

TEST_F(Rounding, DamagedWeightsAreRefused) {
  const SharedTransform transform = testing::random_transform(random, kColumns);
  std::vector<float> values = random.floats(3 * kColumns);
  values[400] = NAN;
  const Weight weight = RandomSource::weight_of(values, kColumns, Encoding::sym_int4);
  EXPECT_THROW(round_with_feedback(weight, transform, factor_under(*transform), pool), Error);
}

}  // namespace
}  // namespace nybble::calibration
