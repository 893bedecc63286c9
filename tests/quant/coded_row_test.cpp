#include "quant/coded_row.h"

#include <gtest/gtest.h>

#include <cmath>
#include <string_view>
#include <tuple>

#include "nybble/error.h"
#include "support/random_codes.h"

namespace nybble::testing {
namespace {

std::vector<float> row_of(const PackedMatrix& matrix, int row) {
  std::vector<float> values(matrix.columns);
  decode_row(matrix, row, values);
  return values;
}

std::vector<float> row_of(const Weight& weight, int row) {
  std::vector<float> values(weight.columns());
  weight.read_source_row(row, values);
  return values;
}

// The formulas of encoding.h, one weight at a time.
float weight_at(const CodedRow& row, int k) {
  const Encoding encoding = row.encoding;
  const int group = encoding.group == kWholeRow ? 0 : k / encoding.group;
  const int span = encoding.sub_bits != 0 ? k / 256 : group;
  const auto sub = [&](const auto& subs) { return subs.empty() ? 1.0F : 1.0F * subs[group]; };
  const float level = levels(encoding)[row.codes[k]];
  const float scale = row.scales[span] * sub(row.sub_scales);
  if (encoding.offset == OffsetType::none) return scale * level;
  if (encoding.offset == OffsetType::zero_point) return scale * (level - row.offsets[span]);
  return scale * level + row.offsets[span] * sub(row.sub_offsets);
}

TEST(CodedRow, PackingKeepsEveryCodeAndScale) {
  RandomSource random(1);
  ThreadPool pool(2);
  for (const Encoding encoding : quantized_encodings()) {
    SCOPED_TRACE(encoding_name(encoding));
    const int columns = random.between(257, 700);
    const Weight weight = coded_weight(random, encoding, 19, columns);
    const PackedMatrix packed = weight.pack(pool);
    CodedRow given(encoding, columns);
    CodedRow read(encoding, columns);
    for (int row = 0; row < 19; ++row) {
      weight.source()->read_codes(row, given);
      unpack_row(packed, row, read);
      ASSERT_EQ(
          std::tie(read.codes, read.scales, read.offsets, read.sub_scales, read.sub_offsets),
          std::tie(given.codes, given.scales, given.offsets, given.sub_scales, given.sub_offsets));
      std::vector<float> expected(columns);
      for (int k = 0; k < columns; ++k) expected[k] = weight_at(given, k);
      ASSERT_EQ(row_of(packed, row), expected);
      ASSERT_EQ(row_of(weight, row), expected);
    }
  }
}

TEST(CodedRow, RunsAndOrdersOfRowsAreExact) {
  RandomSource random(2);
  ThreadPool pool(2);
  const Weight coded = coded_weight(random, Encoding::q4_k, 50, 300);
  for (const Weight& whole :
       {coded, Weight("packed", coded.pack(pool), {}), random.table(50, 300, Encoding::f32)}) {
    for (const int first : {0, 7, 16}) {
      const Weight run("run", take_rows(whole.source(), first, 21));
      const Weight picked("picked", take_rows(run.source(), {20, 3, 3, 0}));
      EXPECT_EQ(picked.encoding(), whole.encoding());
      EXPECT_EQ(row_of(run.pack(pool), 18), row_of(whole, first + 18));
      EXPECT_EQ(row_of(picked.pack(pool), 0), row_of(whole, first + 20));
      EXPECT_EQ(row_of(picked.pack(pool), 2), row_of(whole, first + 3));
    }
    EXPECT_THROW(take_rows(whole.source(), 40, 11), Error);
    EXPECT_THROW(take_rows(whole.source(), std::vector{50}), Error);
  }
}

TEST(CodedRow, WhatIsNotFiniteIsRefusedByName) {
  RandomSource random(3);
  ThreadPool pool(1);
  std::vector<CodedRow> rows;
  for (const Encoding encoding :
       {Encoding::q6_k, Encoding::asym_int4, Encoding::fp8_e4m3, Encoding::fp8_e5m2}) {
    rows.push_back(random_codes(random, encoding, 40));
  }
  rows[0].scales[0] = INFINITY;
  rows[1].offsets[1] = NAN;
  rows[2].codes[39] = 0xFF;
  rows[3].codes[0] = 0x7C;
  for (const CodedRow& row : rows) {
    const Weight weight("damaged", std::make_shared<ListedRows>(std::vector{row}));
    try {
      weight.pack(pool);
      ADD_FAILURE() << encoding_name(row.encoding);
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("tensor damaged")) << error.what();
    }
  }
}

TEST(Encodings, TakeTheBytesOfTheirFiles) {
  // GGUF's, for 256 weights. IQ4_XS has 136 there.
  for (const auto& [name, bytes] : {std::pair("sym_int4", 144),
                                    {"asym_int4", 160},
                                    {"sym_int5", 176},
                                    {"asym_int5", 192},
                                    {"sym_int8", 272},
                                    {"q2_k", 84},
                                    {"q3_k", 110},
                                    {"q4_k", 144},
                                    {"q5_k", 176},
                                    {"q6_k", 210},
                                    {"iq4_nl", 144},
                                    {"iq4_xs", 138},
                                    {"mxfp4", 136}}) {
    EXPECT_EQ(packed_bytes(*find_encoding(name), 16, 256), 16 * bytes) << name;
  }
}

TEST(Encodings, AreFoundByTheirNames) {
  for (const Encoding encoding : quantized_encodings()) {
    EXPECT_EQ(find_encoding(encoding_name(encoding)), encoding) << encoding_name(encoding);
  }
  for (const char* name : {"", "sym_int4_g", "sym_int4_g0", "sym_int4_g48", "sym_int4_g-32",
                           "sym_int4_g32x", "sym_int4_g99999999999", "q4_k_g64", "fp16_row"}) {
    EXPECT_FALSE(find_encoding(name)) << name;
  }
}

}  // namespace
}  // namespace nybble::testing
