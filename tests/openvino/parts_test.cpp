// The parts of the OpenVINO back end that need no OpenVINO.

#include <gmock/gmock.h>

#include <random>

#include "backends/openvino/compile_cache.h"
#include "backends/openvino/device_list.h"
#include "backends/openvino/frames.h"
#include "backends/openvino/shapes.h"
#include "base/error.h"
#include "base/half.h"
#include "base/unaligned.h"
#include "support/random_codes.h"

namespace nybble::openvino {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using testing::RandomSource;

class InFolder : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root); }

  fs::path root = fs::temp_directory_path() / fmt::format("nybble-{:x}", std::random_device()());
};

// Of a matrix with integer codes, as OpenVINO's specification reads it.
std::vector<float> decoded(const Weight& weight, const WeightForm& form) {
  ThreadPool pool(2);
  std::vector<std::byte> bytes(form.bytes());
  write_weight(weight, form, pool, bytes.data());
  std::vector<float> values;
  for (int i = 0; i < form.rows * form.columns; ++i) {
    const int nibble = std::to_integer<int>(bytes[i / 2]) >> (4 * (i % 2)) & 15;
    const int byte =
        form.type == Type::i8 || form.type == Type::u8 ? std::to_integer<int>(bytes[i]) : nibble;
    const int sign = form.type == Type::i4 ? 8 : form.type == Type::i8 ? 128 : 0;
    const auto of_group = [&](std::size_t offset) {
      return from_half(load_unaligned<std::uint16_t>(&bytes[offset + i / form.group * 2]));
    };
    const float zero = form.has_zeros() ? of_group(form.zeros_offset()) : 0;
    const float value =
        (static_cast<float>((byte ^ sign) - sign) - zero) * of_group(form.scales_offset());
    if (i % form.columns < weight.columns()) {
      values.push_back(value);
    } else if (!form.has_zeros()) {
      EXPECT_EQ(value, 0) << "padding";
    }
  }
  return values;
}

TEST(WeightForms, TheGpuGetsOurCodes) {
  RandomSource random(1);
  ThreadPool pool(1);
  for (const Encoding encoding : testing::quantized_encodings()) {
    if (!is_integer(encoding)) continue;
    const Weight weight = testing::coded_weight(random, encoding, 19, 300);
    std::vector<float> expected(19 * 300);
    for (int row = 0; row < 19; ++row) {
      decode_row(weight.pack(pool), row, std::span(expected).subspan(row * 300, 300));
    }
    const bool exact = encoding.sub_bits == 0 && encoding.scale != ScaleType::f32 &&
                       encoding.offset != OffsetType::added;
    const WeightForm form = choose_form(weight, false);
    EXPECT_FALSE(form.requantized);
    EXPECT_THAT(decoded(weight, form),
                ::testing::Pointwise(::testing::FloatNear(exact ? 0 : 2e-3F), expected))
        << encoding_name(encoding);
  }
}

// The best even grid for a normal distribution errs by 0.107 at 4 bits.
TEST(WeightForms, TheNpuGetsWeightsNearTheSource) {
  std::vector<float> source = RandomSource(2).floats(64 * 300);
  std::fill_n(source.begin(), 300, 0.0F);
  for (const auto& [encoding, group, error] :
       {std::tuple(Encoding::sym_int4, 128, 0.107), {Encoding::sym_int8, 320, 0.008}}) {
    const Weight weight = RandomSource::weight_of(source, 300, encoding);
    const WeightForm form = choose_form(weight, true);
    EXPECT_EQ(form.group, group);
    const std::vector<float> values = decoded(weight, form);
    double squares = 0;
    for (std::size_t i = 0; i < source.size(); ++i) squares += std::pow(values[i] - source[i], 2);
    EXPECT_LT(std::sqrt(squares / source.size()), error);
  }
}

TEST(WeightForms, WhatCannotBeHeldIsRefusedByName) {
  ThreadPool pool(1);
  for (const Encoding encoding : {Encoding::sym_int4, Encoding::sym_int8, Encoding::bf16}) {
    for (const auto& [value, message] : {std::pair(NAN, "not finite"), {-1e6F, "beyond"}}) {
      const Weight weight = RandomSource::weight_of({1, value}, 2, encoding);
      const WeightForm form = choose_form(weight, true);
      std::vector<std::byte> bytes(form.bytes());
      EXPECT_THAT([&] { write_weight(weight, form, pool, bytes.data()); },
                  ::testing::ThrowsMessage<Error>(AllOf(HasSubstr("test"), HasSubstr(message))));
    }
  }
}

TEST(Frames, AGrowingSequenceMovesOnePageAtMostAndLosesNone) {
  constexpr int kPages = 30;
  Frames frames({{.heads = 1, .head_size = 2}}, CacheType::f16, kPages, "");
  std::vector<PageId> order(kPages);
  for (PageId page = 0; page < kPages; ++page) {
    order[page] = page * 7 % kPages;
    frames.write(1, {page, 63, 1}, std::vector<std::uint16_t>(2, page));
  }
  for (int count = 1; count <= kPages; ++count) {
    std::vector pages(order.begin(), order.begin() + count);
    std::ranges::sort(pages);
    EXPECT_LE(frames.bring_to_front(pages, count), 1);
    EXPECT_EQ(frames.bring_to_front(pages, count), 0);
    for (const PageId page : pages) EXPECT_LT(frames.frame_of(page), count);
  }
  for (PageId page = 0; page < kPages; ++page) {
    std::vector<std::uint16_t> row(2);
    frames.read(1, {page, 63, 1}, row);
    EXPECT_EQ(row[1], page);
  }
}

TEST(Frames, AHandOverThatIsNotFiniteIsRefusedWhole) {
  for (const CacheType type : {CacheType::f16, CacheType::f32}) {
    Frames frames({{.heads = 1, .head_size = 2}}, type, 1, "");
    const std::vector<std::uint16_t> extremes = {0x7BFF, 0xFBFF};
    frames.write(0, {0, 5, 1}, extremes);
    for (const std::uint16_t bad : {0x7C00, 0xFC00, 0x7E01}) {
      std::vector<std::uint16_t> row = {0, bad};
      EXPECT_THROW(frames.write(0, {0, 5, 1}, row), Error);
      frames.read(0, {0, 5, 1}, row);
      EXPECT_EQ(row, extremes);
    }
  }
}

TEST(Shapes, StaticOnesAreFewAndCoverTheContext) {
  const Graph graph = RandomSource(3).decoder({});
  for (const int context : {1, 1000, 4096, 4097, 131072}) {
    const Shapes shapes = choose_shapes(graph, {512, 1, 4, context, {4096}}, 256, true);
    EXPECT_LE(shapes.bodies.size(), 10U);
    EXPECT_EQ(shapes.bodies.front().rows, 1);
    EXPECT_EQ(shapes.bodies.back().rows, 256);
    EXPECT_GE(shapes.bodies.back().past, context);
  }
}

using Entries = InFolder;

TEST_F(Entries, AnyChangedByteEmptiesOne) {
  const std::string blob(77, 'x');
  for (std::size_t byte = 0; byte <= blob.size(); ++byte) {
    CacheEntry entry(root, "key");
    ASSERT_FALSE(entry.open([] {}));
    ASSERT_TRUE(fs::is_empty(entry.folder()));
    replace_file(entry.folder() / "a.blob", blob);
    EXPECT_FALSE(entry.close());
    EXPECT_TRUE(entry.open([] {}) && entry.close());
    replace_file(entry.folder() / "a.blob", std::string(blob).replace(byte, 1, 1, '\0'));
  }
}

TEST_F(Entries, KernelsThatAGpuAddsLaterAreKept) {
  CacheEntry entry(root, "key");
  entry.open([] {});
  replace_file(entry.folder() / "a.blob", "graph");
  entry.close();
  replace_file(entry.folder() / "1.cl_cache", "kernel");
  EXPECT_TRUE(entry.open([] {}) && entry.close());
  EXPECT_TRUE(fs::exists(entry.folder() / "1.cl_cache"));
}

TEST_F(Entries, ASecondUserWaitsForTheFirst) {
  auto first = std::make_unique<CacheEntry>(root, "key");
  first->open([] {});
  replace_file(first->folder() / "a.blob", "half");
  EXPECT_TRUE(CacheEntry(root, "key").open([&] {
    first->close();
    first.reset();
  }));
}

TEST_F(Entries, OnlyOldOnesArePruned) {
  const fs::path used = [&] {
    CacheEntry entry(root, "key");
    entry.open([] {});
    return entry.folder();
  }();
  const fs::path foreign = root / "graph-paper";
  fs::create_directory(foreign);
  const auto now = fs::file_time_type::clock::now();
  CacheEntry::prune(root, now + std::chrono::days(29));
  EXPECT_TRUE(fs::exists(used));
  CacheEntry::prune(root, now + std::chrono::days(31));
  EXPECT_FALSE(fs::exists(used));
  EXPECT_TRUE(fs::exists(foreign));
}

}  // namespace
}  // namespace nybble::openvino
