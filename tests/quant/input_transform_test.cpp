#include "quant/input_transform.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "quant/hadamard.h"
#include "support/random_graph.h"
#include "support/random_transform.h"

namespace nybble::testing {
namespace {

TEST(Hadamard, IsSylvestersMatrixWithTheSameBitsOnEveryInstructionSet) {
  const std::vector<float> x = RandomSource(1).floats(70);
  std::vector<float> portable = x;
  hadamard_for(Isa::portable)(portable);
  for (unsigned i = 0; i < 64; ++i) {
    double sum = 0;
    for (unsigned j = 0; j < 32; ++j) {
      sum += (std::popcount(i & j) % 2 == 0 ? 1 : -1) * x[i / 32 * 32 + j];
    }
    EXPECT_NEAR(portable[i], sum / std::sqrt(32), 1e-5);
  }
  EXPECT_TRUE(std::equal(x.begin() + 64, x.end(), portable.begin() + 64));
  for (const Isa isa : supported_isas()) {
    std::vector<float> mixed = x;
    hadamard_for(isa)(mixed);
    EXPECT_EQ(mixed, portable) << isa_name(isa);
  }
}

TEST(InputTransform, KeepsProductsAndIsUndone) {
  RandomSource random(2);
  for (int trial = 0; trial < 64; ++trial) {
    const int columns = random.between(1, 150);
    const SharedTransform transform = random_transform(random, columns, trial % 8);
    ASSERT_TRUE(transform->fits(columns));
    const std::vector<float> x = random.floats(columns);
    const std::vector<float> row = random.floats(columns);
    std::vector<float> input(columns);
    const int cut = columns / 64 * 32;
    transform->apply(x.data(), 0, std::span(input).first(cut));
    transform->apply(x.data(), cut, std::span(input).subspan(cut));
    std::vector<float> encoded = row;
    transform->encode_row(encoded);
    EXPECT_NEAR(std::inner_product(input.begin(), input.end(), encoded.begin(), 0.0),
                std::inner_product(x.begin(), x.end(), row.begin(), 0.0), 1e-4);
    transform->decode_row(encoded);
    for (int i = 0; i < columns; ++i) EXPECT_NEAR(encoded[i], row[i], 1e-4);
  }
}

TEST(InputTransform, FitsOnlyIfItCanBeUndone) {
  EXPECT_TRUE((InputTransform{.order = {1, 0}, .scales = {1, 2}}.fits(2)));
  for (const InputTransform& bad : std::vector<InputTransform>{{.order = {0}},
                                                               {.order = {1, 1}},
                                                               {.order = {0, 2}},
                                                               {.order = {-1, 0}},
                                                               {.scales = {1}},
                                                               {.scales = {1, 0}},
                                                               {.scales = {1, NAN}}}) {
    EXPECT_FALSE(bad.fits(2));
  }
}

TEST(InputTransform, NeverShowsInAWeightsFloats) {
  RandomSource random(3);
  ThreadPool pool(2);
  const std::vector<float> values = random.floats(40 * 100);
  const Weight weight = RandomSource::weight_of(values, 100, Encoding::sym_int8);
  int prepared = 0;
  weight.set_transform(random_transform(random, 100), [&](ThreadPool&) { ++prepared; });
  const auto expect_rows = [&](const RowSource& source, int first) {
    std::vector<float> row(100);
    for (int r = 0; r < source.rows(); ++r) {
      source.read_row(r, row);
      for (int i = 0; i < 100; ++i) ASSERT_NEAR(row[i], values[(first + r) * 100 + i], 0.1);
    }
  };
  EXPECT_EQ(prepared, 0);
  ASSERT_TRUE(weight.pack(pool).transform);
  EXPECT_EQ(prepared, 1);
  weight.drop_source();
  expect_rows(*weight.source(), 0);
  for (const int first : {3, 16}) {
    const Weight part("part", take_rows(weight.source(), first, 20));
    expect_rows(*rows_of(part.pack(pool), {}), first);
  }
  for (const Encoding encoding : {Encoding::fp16, Encoding::f32}) {
    weight.set_encoding(encoding);
    EXPECT_FALSE(weight.transform());
    expect_rows(*rows_of(weight.pack(pool), {}), 0);
  }
}

}  // namespace
}  // namespace nybble::testing
