// What works on whole graphs: their groups, the stepper, extra bits and calibration.

#include <gtest/gtest.h>

#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "rounding/calibration/balance.h"
#include "rounding/calibration/calibrate.h"
#include "rounding/calibration/extra_bits.h"
#include "support/random_graph.h"
#include "support/run_graph.h"

namespace nybble::calibration {
namespace {

using testing::RandomSource;

constexpr int kVocabulary = RandomSource::DecoderShape().vocabulary;
const auto kPool = std::make_shared<ThreadPool>(2);

Graph decoder(Encoding encoding, unsigned seed = 5) {
  return RandomSource(seed).decoder({.encoding = encoding});
}

// With so few tokens, each matrix sees inputs from a small space, which calibration can use.
Graph mixture(Encoding encoding) {
  RandomSource random(6);
  GraphBuilder graph;
  const ValueId x = graph.add(PickRows{}, {graph.add(Embed{random.table(24, 64, Encoding::f32)})});
  Experts op{.chosen = 2};
  for (int expert = 0; expert < 5; ++expert) {
    op.experts.push_back({random.linear(96, 64, encoding).weight,
                          random.linear(96, 64, encoding).weight,
                          random.linear(64, 96, encoding).weight});
  }
  Linear router = random.linear(5, 64, Encoding::f32);
  router.bias = {0, 0, 0, 0, -100};  // the last is never chosen
  const ValueId mixed = graph.add(std::move(op), {x, graph.add(std::move(router), {x})});
  graph.add(random.linear(30, 64, Encoding::f32), {mixed});
  return std::move(graph).finish();
}

Sequences sequences(int count, int vocabulary, unsigned seed) {
  RandomSource random(seed);
  Sequences all;
  for (int i = 0; i < count; ++i) all.push_back(random.tokens(random.between(60, 150), vocabulary));
  return all;
}

std::vector<float> logits(const Graph& graph, const std::vector<std::int32_t>& tokens) {
  const auto executor = make_cpu_backend(kPool, preferred_isa())
                            ->compile(graph, {testing::kTestLimits, CacheType::f32});
  return testing::run_whole(*executor, graph.output_width(), tokens);
}

double distance(const Graph& a, const Graph& b, int vocabulary) {
  const std::vector<std::int32_t> tokens = sequences(1, vocabulary, 9).front();
  const std::vector<float> expected = logits(b, tokens);
  double sum = 0;
  for (std::size_t i = 0; const float logit : logits(a, tokens)) {
    sum += std::pow(logit - expected[i++], 2);
  }
  return sum;
}

TEST(InputGroups, FollowFromTheShapeOfTheGraph) {
  using enum Role;
  const std::vector<InputGroup> groups = find_input_groups(decoder(Encoding::sym_int4));
  std::vector<Role> roles;
  for (const InputGroup& group : groups) roles.push_back(group.role);
  EXPECT_EQ(roles, (std::vector{mixer_input, mixer_output, expansion, contraction, mixer_input,
                                mixer_output, expansion, contraction, head}));
  ASSERT_EQ(groups[0].readers.size(), 3U);
  EXPECT_EQ(groups[0].readers[0].makes, Reader::Makes::queries);
  EXPECT_EQ(groups[0].readers[2].makes, Reader::Makes::values);
  ASSERT_EQ(groups[3].factors.size(), 2U);
  EXPECT_TRUE(groups[3].factors[1].same_as(groups[2].readers[1].weight));
  EXPECT_TRUE(find_input_groups(decoder(Encoding::bf16)).empty());
}

TEST(Stepper, GivesTheExecutorsLogits) {
  for (const unsigned seed : {1U, 2U, 3U}) {
    const Graph graph = decoder(seed == 1 ? Encoding::f32 : Encoding::sym_int4, seed);
    const Sequences all = sequences(3, kVocabulary, seed);
    Stepper stepper(graph, all, kPool);
    stepper.run_to(static_cast<ValueId>(graph.nodes.size()));
    const Matrix stepped = std::move(stepper).output();
    int row = 0;
    for (const auto& tokens : all) {
      const std::span own(stepped[row].data(), tokens.size() * kVocabulary);
      EXPECT_TRUE(testing::all_near(own, logits(graph, tokens), 1e-4F));
      row += static_cast<int>(tokens.size());
    }
  }
}

TEST(ExtraBits, StayWithinTheirBudgetAndKeepAGateWithItsUp) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const Graph graph = decoder(Encoding::sym_int4, seed);
    const std::vector<InputGroup> groups = find_input_groups(graph);
    spend_extra_bits(groups, 0.1 * seed);
    double weights = 0;
    double extra = 0;
    for (const InputGroup& group : std::span(groups).first(groups.size() - 1)) {
      for (const Reader& reader : group.readers) {
        const double size = reader.weight.rows() * reader.weight.columns();
        weights += size;
        extra += size * (bits_per_weight(reader.weight.encoding()) - 4.5);
      }
    }
    EXPECT_LE(extra / weights, 0.1 * seed + 1e-9);
    EXPECT_GE(extra / weights, 0.1 * seed - 0.25);
    EXPECT_EQ(groups[2].readers[0].weight.encoding(), groups[2].readers[1].weight.encoding());
    EXPECT_EQ(groups.back().readers[0].weight.encoding(), Encoding::sym_int4);
  }
}

// The model is the same with some inputs 20 times as large and their weights 20 times as small.
TEST(Balance, FindsLargeInputsFromTheirSmallWeights) {
  const auto skewed = [](Encoding encoding) {
    RandomSource random(7);
    std::vector<float> table = random.floats(kVocabulary * 64);
    std::vector<float> weights = random.floats(128 * 64, 0.1F);
    for (std::size_t i = 0; i < table.size(); i += 8) table[i] *= 20;
    for (std::size_t i = 0; i < weights.size(); i += 8) weights[i] /= 20;
    GraphBuilder graph;
    const ValueId x = graph.add(Embed{RandomSource::weight_of(table, 64, Encoding::f32)});
    const ValueId y = graph.add(Linear{RandomSource::weight_of(weights, 64, encoding)}, {x});
    graph.add(random.linear(20, 128, Encoding::f32), {graph.add(PickRows{}, {y})});
    return std::move(graph).finish();
  };
  const Graph exact = skewed(Encoding::f32);
  const Graph rounded = skewed(Encoding::sym_int4);
  const double plain = distance(rounded, exact, kVocabulary);
  balance(find_input_groups(rounded).front());
  EXPECT_LT(distance(rounded, exact, kVocabulary), 0.1 * plain);
}

TEST(Calibrate, BringsADecoderCloserAndReportsItsProgress) {
  const Graph exact = decoder(Encoding::f32);
  const Graph rounded = decoder(Encoding::sym_int4);
  const Weight& table = rounded.token_table();
  table.set_encoding(Encoding::f32);
  const double plain = distance(rounded, exact, 12);
  std::size_t last = 0;
  calibrate(rounded, sequences(10, 12, 1), kPool, [&](std::size_t done, std::size_t total) {
    EXPECT_GE(done, std::exchange(last, done));
    EXPECT_EQ(total,
              rounded.weight_bytes() - packed_bytes(Encoding::f32, kVocabulary, table.columns()));
  });
  EXPECT_LT(distance(rounded, exact, 12), 0.5 * plain);
  EXPECT_TRUE(find_input_groups(rounded).empty());
}

TEST(Calibrate, GivesEachExpertItsOwnTokens) {
  const Graph exact = mixture(Encoding::f32);
  const Graph rounded = mixture(Encoding::sym_int4);
  const double plain = distance(rounded, exact, 24);
  calibrate(rounded, sequences(10, 24, 1), kPool, [](std::size_t, std::size_t) {});
  EXPECT_LT(distance(rounded, exact, 24), 0.3 * plain);
  const std::vector<InputGroup> left = find_input_groups(rounded);
  ASSERT_EQ(left.size(), 2U);
  EXPECT_EQ(left[0].expert, 4);
}

}  // namespace
}  // namespace nybble::calibration
