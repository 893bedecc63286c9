#include "quant/quantize.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>

#include "base/half.h"
#include "nybble/error.h"
#include "support/random_codes.h"

namespace nybble::testing {
namespace {

std::vector<float> round_trip(const std::vector<float>& values, int columns, Encoding encoding,
                              const std::vector<float>& importance = {}) {
  ThreadPool pool(2);
  const Weight weight = RandomSource::weight_of(values, columns, encoding);
  weight.set_importance(importance);
  const PackedMatrix packed = weight.pack(pool);
  std::vector<float> decoded(values.size());
  for (int row = 0; row < packed.rows; ++row) {
    decode_row(packed, row, std::span(decoded).subspan(std::size_t{1} * row * columns, columns));
  }
  return decoded;
}

double squared_error(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return sum / static_cast<double>(a.size());
}

TEST(Half, EveryFiniteValueSurvivesAndTiesGoToEven) {
  for (std::uint16_t bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = bits >> 10;
    const int mantissa = (bits & 1023) + (exponent > 0 ? 1024 : 0);
    const float value = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - 25);
    ASSERT_EQ(from_half(bits), value);
    ASSERT_EQ(to_half(-value), bits | 0x8000);
    if (bits < 0x7BFF) {
      ASSERT_EQ(to_half((value + from_half(bits + 1)) / 2), (bits + 1) / 2 * 2);
    }
  }
  EXPECT_EQ(from_half(to_half(1e9F)), kMaxHalf);
  EXPECT_TRUE(std::isinf(from_half(0x7C00)));
}

TEST(Quantize, ErrorsSuitEachEncodingAtOddSizes) {
  RandomSource random(3);
  for (const auto& [encoding, bound] : {std::pair(Encoding::sym_int4, 1e-2),
                                        {Encoding::sym_int8, 5e-5},
                                        {Encoding::bf16, 5e-6},
                                        {Encoding::fp16, 1e-7},
                                        {Encoding::f32, 0.0}}) {
    for (const int columns : {14, 32, 48, 289}) {
      const std::vector<float> values = random.floats(random.between(30, 70) * columns);
      EXPECT_LE(squared_error(values, round_trip(values, columns, encoding)), bound)
          << encoding_name(encoding) << " " << columns;
    }
  }
}

TEST(Quantize, ScaleSearchBeatsPlainRounding) {
  const std::vector<float> values = RandomSource(4).floats(64 * 256);
  std::vector<float> plain = values;
  for (auto group = plain.begin(); group != plain.end(); group += kBlockColumns) {
    const auto nearer_zero = [](float a, float b) { return std::fabs(a) < std::fabs(b); };
    const float scale = *std::max_element(group, group + kBlockColumns, nearer_zero) / -8;
    std::for_each_n(group, kBlockColumns,
                    [&](float& x) { x = std::min(std::round(x / scale), 7.0F) * scale; });
  }
  EXPECT_LT(squared_error(values, round_trip(values, 256, Encoding::sym_int4)),
            0.95 * squared_error(values, plain));
}

TEST(Quantize, ZeroAndTinyGroupsGiveZero) {
  std::vector<float> values(64);
  values[40] = 1e-35F;
  for (const Encoding encoding : {Encoding::sym_int4, Encoding::sym_int8}) {
    EXPECT_EQ(round_trip(values, 64, encoding), std::vector<float>(64));
  }
}

// The best fixed grid of n bits errs on a normal distribution by 0.343, 0.186, 0.098, 0.050 and
// 0.025 for n from 2 to 6. Small groups do better. Long ones, which must reach their extremes, and
// grids of floats do worse.
TEST(Quantize, EveryEncodingErrsAsItsBitsAllow) {
  RandomSource random(6);
  const std::array<double, 9> bound = {0, 0, 0.30, 0.20, 0.125, 0.056, 0.030, 0, 0.008};
  for (const Encoding encoding : quantized_encodings()) {
    const int columns = random.between(260, 700);
    const std::vector<float> values = random.floats(19 * columns);
    const double most = encoding.codes == Codes::e4m3   ? 0.028
                        : encoding.codes == Codes::e5m2 ? 0.055
                                                        : bound.at(code_bits(encoding.codes));
    EXPECT_LT(std::sqrt(squared_error(values, round_trip(values, columns, encoding))), most)
        << encoding_name(encoding);
  }
}

TEST(Quantize, ConstantAndOneSidedGroupsSurvive) {
  for (const Encoding encoding : quantized_encodings()) {
    for (const auto& [mean, deviation] :
         {std::pair(0.0F, 0.0F), {3.0F, 0.0F}, {-3.0F, 0.0F}, {3.0F, 0.01F}, {-3.0F, 0.01F}}) {
      std::vector<float> values = RandomSource(7).floats(70);
      for (float& value : values) value = mean + deviation * value;
      EXPECT_LE(squared_error(values, round_trip(values, 70, encoding)), 1e-3 * mean * mean)
          << encoding_name(encoding) << " around " << mean;
    }
  }
}

TEST(Quantize, ImportantColumnsErrLess) {
  constexpr int kColumns = 512;
  const std::vector<float> values = RandomSource(8).floats(32 * kColumns);
  std::vector<float> importance(kColumns, 0.01F);
  for (int k = 5; k < kColumns; k += 16) importance[k] = 1;
  const auto weighted_error = [&](const std::vector<float>& rounded) {
    double sum = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      sum += importance[i % kColumns] * std::pow(values[i] - rounded[i], 2);
    }
    return sum;
  };
  for (const Encoding encoding : {Encoding::sym_int4, Encoding::asym_int5, Encoding::q4_k,
                                  Encoding::q6_k, Encoding::nf4, Encoding::fp4}) {
    EXPECT_LT(weighted_error(round_trip(values, kColumns, encoding, importance)),
              0.8 * weighted_error(round_trip(values, kColumns, encoding)))
        << encoding_name(encoding);
  }
}

TEST(Quantize, BytesDependOnNeitherLayoutNorInstructionSet) {
  constexpr int kColumns = 77;
  std::vector<float> floats = RandomSource(5).floats(kPanelRows * kColumns);
  std::vector<std::uint16_t> halves;
  std::vector<std::uint16_t> bfloats;
  std::vector<float> transposed(floats.size());
  for (std::size_t i = 0; i < floats.size(); ++i) {
    floats[i] = std::round(floats[i] * 32) / 32 + 0.0F;  // exact in all three types
    halves.push_back(to_half(floats[i]));
    bfloats.push_back(to_bfloat(floats[i]));
    transposed[i % kColumns * kPanelRows + i / kColumns] = floats[i];
  }
  const auto bytes = [](const auto& values) { return std::as_bytes(std::span(values)).data(); };
  const std::vector<DenseMatrix> sources = {
      {FloatType::f32, kPanelRows, kColumns, bytes(floats), kColumns},
      {FloatType::f16, kPanelRows, kColumns, bytes(halves), kColumns},
      {FloatType::bf16, kPanelRows, kColumns, bytes(bfloats), kColumns},
      {FloatType::f32, kPanelRows, kColumns, bytes(transposed), 1, kPanelRows}};
  for (const Encoding encoding : all_encodings()) {
    std::vector<std::byte> expected(packed_bytes(encoding, kPanelRows, kColumns));
    panel_quantizer(Isa::portable)(sources[0], encoding, nullptr, expected.data());
    for (const Isa isa : supported_isas()) {
      for (const DenseMatrix& source : sources) {
        std::vector<std::byte> actual(expected.size());
        panel_quantizer(isa)(source, encoding, nullptr, actual.data());
        EXPECT_TRUE(actual == expected) << encoding_name(encoding) << " " << isa_name(isa);
      }
    }
  }
}

TEST(Quantize, RefusesWhatItCannotHold) {
  std::vector<float> values(std::size_t{40} * 50, 1);
  for (const Encoding encoding : all_encodings()) {
    for (const float bad : {std::nanf(""), -std::numeric_limits<float>::infinity()}) {
      values[1234] = bad;
      EXPECT_THROW(round_trip(values, 50, encoding), Error);
    }
  }
  values[1234] = 1e6F;
  EXPECT_THROW(round_trip(values, 50, Encoding::fp16), Error);
  EXPECT_THROW(round_trip(values, 50, Encoding::sym_int4), Error);
  EXPECT_EQ(round_trip(values, 50, Encoding::f32), values);
}

}  // namespace
}  // namespace nybble::testing
