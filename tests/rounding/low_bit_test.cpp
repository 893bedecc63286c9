#include "rounding/low_bit.h"

#include <gmock/gmock.h>

#include <map>

#include "api/run_model.h"
#include "checkpoint/tiny_model.h"
#include "rounding/low_bit_names.h"
#include "support/random_codes.h"

namespace nybble::testing {
namespace {

using ::testing::HasSubstr;

class LowBits : public ::testing::Test {
 protected:
  ModelInfo inspect(const std::string& model, LoadOptions options) {
    warnings_.clear();
    options.on_warning = [&](std::string_view message) { warnings_.append(message) += '\n'; };
    return Model::inspect(model, options);
  }

  static std::vector<float> logits(const std::string& model, LoadOptions options = {}) {
    options.threads = 1;
    return run_greedy(Model::load(model, options)).logits;
  }

  TemporaryFolder folder_;
  TemporaryFolder parent_;
  std::string source_ = tiny_llama().write(folder_.path());
  std::string saved_ = (parent_ / "saved").string();
  std::string warnings_;
};

TEST_F(LowBits, EveryNameRunsAndSavesItsBits) {
  for (const std::string& name : low_bit_names()) {
    Model::convert(source_, saved_, {.low_bit = name, .threads = 1});
    EXPECT_EQ(logits(saved_), logits(source_, {.low_bit = name})) << name;
  }
}

TEST_F(LowBits, WhatCannotWorkIsRefusedByName) {
  const auto refused = [&](const LoadOptions& options, ErrorKind kind, const char* word) {
    return refuses([&] { inspect(source_, options); }, kind, {word});
  };
  constexpr ErrorKind kInvalid = ErrorKind::invalid_argument;
  EXPECT_TRUE(refused({.low_bit = "gguf_iq2_xxs"}, ErrorKind::unsupported, "gguf_iq2_xxs"));
  EXPECT_TRUE(refused({.low_bit = "int3"}, kInvalid, "q4_k"));
  EXPECT_TRUE(refused({.group_size = 48}, kInvalid, "48"));
  EXPECT_TRUE(refused({.group_size = -32}, kInvalid, "-32"));
  EXPECT_TRUE(refused({.low_bit = "q4_k", .group_size = 64}, kInvalid, "q4_k"));
  EXPECT_TRUE(refused({.low_bit = "fp16", .group_size = 64}, kInvalid, "fp16"));
  EXPECT_TRUE(refused({.embedding_low_bit = "int3"}, kInvalid, "embedding"));
  EXPECT_TRUE(refused({.embedding_low_bit = "q2_k", .disk_embedding = true}, kInvalid, "disk"));
}

TEST_F(LowBits, AFileKeepsItsGroupsUnlessOthersAreAskedFor) {
  Model::convert(source_, saved_, {.low_bit = "asym_int4", .group_size = 64});
  EXPECT_EQ(inspect(saved_, {.low_bit = "asym_int4"}).low_bit, "asym_int4_g64");
  EXPECT_EQ(warnings_, "");
  EXPECT_EQ(inspect(saved_, {.low_bit = "asym_int4", .group_size = 32}).low_bit, "asym_int4");
  EXPECT_THAT(warnings_, HasSubstr("requantizing"));
  EXPECT_EQ(inspect(saved_, {.group_size = 32}).low_bit, "asym_int4_g64");
  EXPECT_THAT(warnings_, HasSubstr("group size is not applied"));
}

TEST_F(LowBits, AnEmbeddingOnDiskTakesNoMemoryAndLosesNothing) {
  const LoadOptions on_disk{.low_bit = "sym_int4", .disk_embedding = true};
  const LoadOptions in_memory{.low_bit = "sym_int4", .embedding_low_bit = "f32"};
  const ModelInfo info = inspect(source_, in_memory);
  EXPECT_EQ(info.weight_bytes - inspect(source_, on_disk).weight_bytes,
            packed_bytes(Encoding::f32, info.vocabulary, info.hidden_size));
  EXPECT_EQ(logits(source_, on_disk), logits(source_, in_memory));
  Model::load(source_, on_disk).save(saved_);
  EXPECT_EQ(logits(saved_), logits(source_, in_memory));

  Model::convert(source_, saved_, {.low_bit = "sym_int4", .embedding_low_bit = "q2_k"});
  EXPECT_NE(logits(saved_), logits(source_, {.low_bit = "sym_int4"}));
  EXPECT_EQ(logits(saved_, {.disk_embedding = true}), logits(saved_));
}

TEST_F(LowBits, ATiedEmbeddingSaysWhyItsOptionsDoNothing) {
  const std::string tied = tiny_gpt2().write(parent_.path());
  const std::size_t bytes = inspect(tied, {}).weight_bytes;
  for (const LoadOptions& options :
       {LoadOptions{.disk_embedding = true}, LoadOptions{.embedding_low_bit = "q2_k"}}) {
    EXPECT_EQ(inspect(tied, options).weight_bytes, bytes);
    EXPECT_THAT(warnings_, HasSubstr("output head"));
  }
}

// The layers are those to which llama.cpp's quantizer gives more bits in a model of 16.
TEST(Recipes, FavourTheSameMatricesAsLlamaCpp) {
  const auto favoured = [](const std::string& recipe) {
    GraphBuilder builder;
    const auto matrix = [](const std::string& name) {
      return Weight(name, RandomSource(1).table(8, 8, Encoding::f32).source());
    };
    ValueId x = builder.add(Embed{matrix("table")});
    for (int layer = 0; layer < 16; ++layer) {
      const auto project = [&](const std::string& part, ValueId from) {
        return builder.add(Linear{matrix(part + std::to_string(layer))}, {from});
      };
      x = builder.add(Attention{.heads = 1, .kv_heads = 1, .head_size = 8},
                      {project("q", x), project("k", x), project("v", x)});
      x = project("o", builder.add(Gate{}, {project("z", x), x}));  // as Qwen3.5 gates its heads
      x = project("d", builder.add(Gate{}, {project("g", x), project("u", x)}));
    }
    builder.add(Linear{matrix("head")}, {builder.add(PickRows{}, {x})});
    const Graph graph = std::move(builder).finish();
    choose_encodings(graph, {.low_bit = parse_low_bit(recipe)});
    std::map<std::string, std::string> names;
    for (const Weight& weight : graph.weights()) {
      if (weight.encoding() != Encoding::q4_k)
        names[encoding_name(weight.encoding())] += weight.name() + " ";
    }
    return names;
  };
  using TypeByName = std::map<std::string, std::string>;
  EXPECT_EQ(favoured("gguf_q4k_s"),
            (TypeByName{{"q5_k", "v0 d0 v1 d1 v2 v3 "}, {"q6_k", "head "}}));
  EXPECT_EQ(
      favoured("gguf_q4k_m"),
      (TypeByName{{"q6_k", "v0 d0 v1 d1 v4 d4 v7 d7 v10 d10 v13 d13 v14 d14 v15 d15 head "}}));
}

TEST(Recipes, MixedTypesTakeWhatErrsLess) {
  RandomSource random(2);
  const auto chosen = [&](Encoding made_in) {
    const Weight coded = coded_weight(random, made_in, 1, 640);
    std::vector<float> values(640);
    coded.read_source_row(0, values);
    return named_encoding(RandomSource::weight_of(values, 640, Encoding::f32),
                          parse_low_bit("mixed_fp4"), 0);
  };
  EXPECT_EQ(chosen(Encoding::fp4), Encoding::fp4);
  EXPECT_EQ(chosen(Encoding::sym_int4), Encoding::sym_int4);
}

}  // namespace
}  // namespace nybble::testing
