#include "checkpoint/checkpoint.h"

#include <array>
#include <cmath>

#include "checkpoint/tiny_model.h"

namespace nybble::testing {
namespace {

Config config_of(const std::string& json) { return Config::parse(json, "settings.json"); }

std::vector<float> row_of(const Weight& weight, int row) {
  std::vector<float> values(weight.columns());
  weight.read_source_row(row, values);
  return values;
}

TEST(Config, ReadsValuesAsTheyAreMeant) {
  const Config config = config_of(
      R"({"a": 1e6, "b": 4096.0, "none": null, "one": 7, "many": [1, 2.0], "on": 1, "x": 2})");
  EXPECT_EQ(config.integer("a"), 1000000);
  EXPECT_EQ(config.integer("b"), 4096);
  EXPECT_EQ(config.number("x"), 2.0);
  EXPECT_EQ(config.flag("on"), true);
  EXPECT_EQ(config.integers("one"), std::vector{7});
  EXPECT_EQ(config.integers("many"), (std::vector{1, 2}));
  EXPECT_EQ(config.integer("none"), std::nullopt);
  EXPECT_TRUE(config.section("none").empty());
  EXPECT_TRUE(config.is_null("none"));
  EXPECT_FALSE(config.is_null("absent"));
}

TEST(Config, NamesTheFileAndKeyOfABadValue) {
  for (const std::string value : {"1.5", "\"12\"", "true", "[1]", "0", "101", "1e300", "-1"}) {
    const Config config = config_of(R"({"outer": {"size": )" + value + "}}");
    EXPECT_TRUE(refuses([&] { config.section("outer").integer("size", {1, 100}); }, kBad,
                        {"settings.json", "outer.size", "1 to 100"}));
  }
  const Config config = config_of(R"({"key": "false", "list": [1, null]})");
  EXPECT_TRUE(refuses([&] { config.flag("key"); }, kBad, {"key", "true or false"}));
  EXPECT_TRUE(refuses([&] { config.section("key"); }, kBad, {"key", "an object"}));
  EXPECT_TRUE(refuses([&] { config.integers("list"); }, kBad, {"list", "null"}));
  EXPECT_TRUE(refuses([] { config_of("[]"); }, kBad, {"settings.json", "object"}));
}

TEST(Checkpoint, GivesOneHandlePerNameWithOrWithoutThePrefix) {
  Checkpoint checkpoint = tiny_gpt2().checkpoint();
  EXPECT_TRUE(checkpoint.matrix("transformer.wte.weight", 50, 40)
                  .same_as(checkpoint.matrix("transformer.wte.weight", 50, 40)));
  EXPECT_FALSE(checkpoint.has("other.wte.weight"));
}

TEST(Checkpoint, SplitsAFusedMatrixInEitherLayout) {
  TinyModel model;
  model.tensors["plain"] = {{3, 2}, {1, 2, 3, 4, 5, 6}};
  model.tensors["turned"] = {{2, 3}, {1, 3, 5, 2, 4, 6}};
  Checkpoint checkpoint = model.checkpoint();
  constexpr std::array kRows = {1, 2};
  for (const auto& parts :
       {checkpoint.matrix_parts("plain", kRows, 2),
        checkpoint.matrix_parts("turned", kRows, 2, Layout::inputs_by_outputs)}) {
    EXPECT_EQ(row_of(parts[0], 0), (std::vector<float>{1, 2}));
    EXPECT_EQ(row_of(parts[1], 0), (std::vector<float>{3, 4}));
    EXPECT_EQ(row_of(parts[1], 1), (std::vector<float>{5, 6}));
  }
}

using Floats = std::vector<float>;

TEST(Checkpoint, SplitsAStackOfMatricesInEitherLayout) {
  TinyModel model;
  model.tensors["plain"] = {{2, 3, 2}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}};
  model.tensors["turned"] = {{2, 2, 3}, {1, 3, 5, 2, 4, 6, 7, 9, 11, 8, 10, 12}};
  Checkpoint checkpoint = model.checkpoint();
  constexpr std::array kRows = {1, 2};
  for (const auto& parts :
       {checkpoint.stacked_matrix_parts("plain", 2, kRows, 2),
        checkpoint.stacked_matrix_parts("turned", 2, kRows, 2, Layout::inputs_by_outputs)}) {
    EXPECT_EQ(row_of(parts[1], 0), (Floats{3, 4}));
    EXPECT_EQ(row_of(parts[2], 0), (Floats{7, 8}));
    EXPECT_EQ(row_of(parts[3], 1), (Floats{11, 12}));
  }
}

TEST(Checkpoint, ChoosesRowsAcrossMatricesWithAnAdaptersChange) {
  TinyModel model;
  model.tensors["a"] = {{2, 2}, {1, 2, 3, 4}};
  model.tensors["b"] = {{2, 2}, {5, 6, 7, 8}};
  model.tensors["b.lora_A"] = {{1, 2}, {10, 20}};
  model.tensors["b.lora_B"] = {{2, 1}, {1, 2}};
  Checkpoint checkpoint = model.checkpoint();
  const std::vector<Weight> parts = checkpoint.matrix_rows({"a", "b"}, 2, 2, {{3, 0}, {1, 2}});
  EXPECT_EQ(row_of(parts[0], 0), (Floats{27, 48}));
  EXPECT_EQ(row_of(parts[0], 1), (Floats{1, 2}));
  EXPECT_EQ(row_of(parts[1], 1), (Floats{15, 26}));
  EXPECT_NO_THROW(checkpoint.check_all_used());
}

TEST(Checkpoint, DerivesAMatrixOnlyOnce) {
  const auto derived = [](const TinyModel& model) {
    const auto sum = [](std::span<const float> row, std::span<float> out) {
      out[0] = row[0] + row[3];
    };
    return model.checkpoint().derived_matrix("kernel", {1, 2, 2}, "summed", 1, sum);
  };
  TinyModel original;
  original.tensors["kernel"] = {{1, 2, 2}, {1, 2, 3, 4}};
  TinyModel saved;
  saved.tensors[derived(original).name()] = {{1, 1}, row_of(derived(original), 0)};
  EXPECT_EQ(row_of(derived(saved), 0), Floats{5});
}

TEST(Checkpoint, AViewSharesItsRecordAndKeepsWholeNames) {
  TinyModel model;
  model.tensors["llm.text.kernel"] = {{2, 1, 2}, {1, 2, 3, 4}};
  model.tensors["llm.token"] = {{1, 1, 2}, {5, 6}};
  model.tensors["llm.spare.bias"] = {{1}, {0}};
  const Checkpoint whole = model.checkpoint();
  Checkpoint part =
      whole.view(config_of("{}"), {{"", "llm."}}).view(config_of("{}"), {{"model.", "text."}});
  const Weight kernel = part.flattened_matrix("model.kernel", {2, 1, 2});
  EXPECT_EQ(kernel.name(), "llm.text.kernel");
  EXPECT_EQ(row_of(kernel, 1), (Floats{3, 4}));
  EXPECT_EQ(part.floats("token", {1, 2}), (Floats{5, 6}));
  EXPECT_TRUE(whole.used_vectors().contains("llm.token"));
  EXPECT_TRUE(refuses([&] { whole.check_all_used(); }, kBad, {"llm.spare.bias"}));
  part.ignore_prefix("spare.");
  EXPECT_NO_THROW(whole.check_all_used());
}

TEST(Checkpoint, NamesATensorThatItCannotGive) {
  TinyModel model;
  model.add("matrix", {3, 2});
  model.tensors["gain"] = {{2}, {1, std::nanf("")}};
  Checkpoint checkpoint = model.checkpoint();
  EXPECT_TRUE(refuses([&] { checkpoint.vector("absent", 1); }, kBad, {"absent"}));
  EXPECT_TRUE(refuses([&] { checkpoint.matrix("matrix", 2, 3); }, kBad, {"[3, 2]", "[2, 3]"}));
  EXPECT_TRUE(refuses([&] { checkpoint.vector("gain", 2); }, kBad, {"gain", "NaN"}));
  EXPECT_TRUE(refuses([&] { checkpoint.check_all_used(); }, kBad, {"matrix", "does not use"}));

  const Tensors lying = {{"codes", {.type = "I8", .shape = {4}}},
                         {"short", {.type = "F16", .shape = {4}}}};
  Checkpoint other(config_of("{}"), lying, "memory");
  EXPECT_TRUE(refuses([&] { other.vector("codes", 4); }, ErrorKind::unsupported, {"codes", "I8"}));
  EXPECT_TRUE(refuses([&] { other.vector("short", 4); }, kBad, {"short", "0 bytes"}));
}

TEST(Checkpoint, ComparesMatricesToTheirLastValue) {
  TinyModel model;
  model.tensors["a"] = {{1025, 4096}, std::vector<float>(1025 * 4096, 1)};
  model.tensors["b"] = model.tensors["a"];
  EXPECT_TRUE(model.checkpoint().same_matrix("a", "b", 1025, 4096));
  model.tensors["b"].values.back() = 2;
  EXPECT_FALSE(model.checkpoint().same_matrix("a", "b", 1025, 4096));
}

}  // namespace
}  // namespace nybble::testing
