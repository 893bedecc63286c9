// Experts and recurrent state: each op against the reference, and the same bits however the work
// is cut.

#include <gtest/gtest.h>

#include "backends/reference/reference_backend.h"
#include "backends/subjects.h"
#include "support/hybrid_graph.h"
#include "support/run_graph.h"

namespace nybble::testing {
namespace {

class Hybrid : public ::testing::TestWithParam<Subject> {
 protected:
  static constexpr int kVocabulary = RandomSource::DecoderShape().vocabulary;

  static std::unique_ptr<Executor> compile(const Graph& graph, int threads) {
    return GetParam().make(threads)->compile(graph, {kTestLimits, CacheType::f32});
  }

  static std::unique_ptr<Executor> reference(const Graph& graph) {
    return make_reference_backend(std::make_shared<ThreadPool>(1))
        ->compile(graph, {kTestLimits, CacheType::f32});
  }

  ValueId embed(int width) {
    return builder.add(Embed{random.table(kVocabulary, width, Encoding::f32)});
  }

  // A step long enough to give one expert two bands, then two rows, then single ones.
  ::testing::AssertionResult agrees(ValueId value, float tolerance = 1e-4F) {
    builder.add(PickRows{}, {value});
    const Graph graph = std::exchange(builder, {}).finish();
    const auto tokens = random.tokens(155, kVocabulary);
    const auto logits = [&](Executor& executor) {
      int step = 0;
      return run_chunks(executor, graph.output_width(), tokens,
                        [&] { return ++step == 1 ? 150 : (step == 2 ? 2 : 1); });
    };
    return all_near(logits(*compile(graph, 2)), logits(*reference(graph)), tolerance);
  }

  RandomSource random{31};
  GraphBuilder builder;
};

TEST_P(Hybrid, ExpertsAgreeWithTheReference) {
  for (const Weighting weighting :
       {Weighting::softmax_of_chosen, Weighting::softmax_of_all, Weighting::sigmoid}) {
    EXPECT_TRUE(agrees(add_random_experts(builder, random, embed(37), Encoding::f32, weighting)));
  }
  for (const Encoding encoding : {Encoding::sym_int4, Encoding::sym_int8}) {
    EXPECT_TRUE(agrees(
        add_random_experts(builder, random, embed(70), encoding, Weighting::softmax_of_chosen),
        0.06F));
  }
}

TEST_P(Hybrid, TiedScoresGoToTheEarlierExpert) {
  const ValueId x = embed(20);
  Experts op{.chosen = 2};
  for (int i = 0; i < 5; ++i) {
    const auto weight = [&] { return random.linear(20, 20, Encoding::f32).weight; };
    op.experts.push_back({weight(), weight(), weight()});
  }
  const Linear router{RandomSource::weight_of(std::vector<float>(100), 20, Encoding::f32),
                      {0, 1, 1, 0, 1}};
  EXPECT_TRUE(agrees(builder.add(std::move(op), {x, builder.add(router, {x})})));
}

TEST_P(Hybrid, ConvolveAgreesWithTheReference) {
  for (const auto& [taps, width] : {std::pair(1, 5), {2, 32}, {4, 1100}}) {
    const ValueId filtered = add_random_filter(builder, random, embed(width), taps);
    EXPECT_TRUE(agrees(builder.add(Activate{Activation::sigmoid}, {filtered})));
  }
}

TEST_P(Hybrid, DeltaRuleAgreesWithTheReference) {
  for (const int value_size : {3, 64, 85}) {
    EXPECT_TRUE(agrees(add_random_delta_rule(builder, random, embed(24), value_size)));
  }
}

TEST_P(Hybrid, ChunksThreadsAndBatchingChangeNoBit) {
  const Graph graph = hybrid_decoder(random, Encoding::sym_int4);
  const auto executor = compile(graph, 3);
  const std::vector tokens = {random.tokens(100, kVocabulary), random.tokens(30, kVocabulary),
                              random.tokens(80, kVocabulary)};
  const auto logits = run_together(*executor, kVocabulary, tokens,
                                   [&] { return random.between(1, random.coin() ? 2 : 30); });
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    EXPECT_TRUE(all_near(logits[i], run_whole(*compile(graph, 1), kVocabulary, tokens[i]), 0)) << i;
  }
}

// As when drafted tokens are checked in one step, and only some are accepted.
TEST_P(Hybrid, ASequenceGoesOnFromAnySnapshotAndLeavesItAsItWas) {
  const Graph graph = hybrid_decoder(random, Encoding::f32);
  const auto tokens = random.tokens(24, kVocabulary);
  const std::vector<Snapshot> snapshots = {{1, 1}, {9, 2}, {20, 3}};
  for (const auto& executor : {compile(graph, 2), reference(graph)}) {
    const std::vector<float> whole = run_whole(*executor, kVocabulary, tokens);
    run_step(*executor, kVocabulary, {{.tokens = tokens, .end = 20, .snapshots = snapshots}});
    for (const int index : {2, 1, 1, 0}) {
      const auto [rows, cell] = snapshots[index];
      const Part rest{.tokens = tokens, .begin = rows, .end = 24, .start_cell = cell};
      EXPECT_TRUE(all_near(run_step(*executor, kVocabulary, {rest}),
                           std::span(whole).subspan(std::size_t{kVocabulary} * rows), 0));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, Hybrid, ::testing::ValuesIn(cpu_subjects()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace nybble::testing
