#include "backends/cpu/coarse_head.h"

#include <gtest/gtest.h>

#include "backends/subjects.h"
#include "support/random_graph.h"
#include "support/run_graph.h"

namespace nybble::testing {
namespace {

class CoarseHeads : public ::testing::TestWithParam<Subject> {
 protected:
  static constexpr int kWidth = 70;
  static constexpr int kVocabulary = 5003;

  // As in trained models, the rows share a large mean, and the input is largest where they differ
  // least. The head has a bias, and another product is added to it.
  Graph model(Encoding encoding, int vocabulary = kVocabulary) {
    std::vector<float> rows = random.floats(vocabulary * kWidth, 0.1F, 0.3F);
    std::vector<float> inputs = random.floats(kWidth * kWidth);
    for (std::size_t i = 7; i < rows.size(); i += kWidth) rows[i] = 0.3F + (rows[i] - 0.3F) / 30;
    for (std::size_t i = 7; i < inputs.size(); i += kWidth) inputs[i] = 20;
    GraphBuilder graph;
    const auto picked = [&](const Weight& table) {
      return graph.add(PickRows{}, {graph.add(Embed{table})});
    };
    const ValueId extra = graph.add(random.linear(vocabulary, 3, Encoding::f32),
                                    {picked(random.table(kWidth, 3, Encoding::f32))});
    const ValueId x = picked(RandomSource::weight_of(inputs, kWidth, Encoding::f32));
    const Linear head{RandomSource::weight_of(rows, kWidth, encoding), random.floats(vocabulary)};
    graph.add(Add{}, {extra, graph.add(head, {x})});
    return std::move(graph).finish();
  }

  static std::unique_ptr<Executor> compile(const Graph& graph, bool coarse, int threads = 2) {
    return GetParam().make(threads)->compile(graph, {.limits = kTestLimits, .coarse_head = coarse});
  }

  RandomSource random{31};
};

TEST_P(CoarseHeads, TheBestTokensAreExactAndTheOthersNear) {
  for (const Encoding encoding : {Encoding::sym_int6, Encoding::f32}) {
    const Graph graph = model(encoding);
    const auto tokens = random.tokens(5, kWidth);
    const auto expected = run_whole(*compile(graph, false), kVocabulary, tokens);
    const auto actual = run_whole(*compile(graph, true), kVocabulary, tokens);
    for (std::size_t first = 0; first < expected.size(); first += kVocabulary) {
      std::vector<std::size_t> order(kVocabulary);
      std::iota(order.begin(), order.end(), first);
      std::ranges::sort(order, std::greater(), [&](std::size_t i) { return expected[i]; });
      for (int rank = 0; rank < 10; ++rank) EXPECT_EQ(actual[order[rank]], expected[order[rank]]);

      int exact = 0;
      double error = 0;
      for (const std::size_t i : order) {
        exact += actual[i] == expected[i] ? 1 : 0;
        error += std::pow(actual[i] - expected[i], 2);
      }
      EXPECT_NEAR(exact, cpu::CoarseHead::kShortlistPanels * kPanelRows, kPanelRows);
      // The head's own part of the logits has a deviation of 0.85.
      EXPECT_LT(std::sqrt(error / (kVocabulary - exact)), 0.45);
    }
  }
}

TEST_P(CoarseHeads, ChunksAndThreadsChangeNoBit) {
  const Graph graph = model(Encoding::sym_int4);
  const auto tokens = random.tokens(9, kWidth);
  EXPECT_TRUE(all_near(run_chunks(*compile(graph, true, 3), kVocabulary, tokens, [] { return 1; }),
                       run_whole(*compile(graph, true, 1), kVocabulary, tokens), 0));
}

TEST_P(CoarseHeads, ASmallVocabularyIsAllExactAndTheCopyIsPlanned) {
  const Graph graph = model(Encoding::sym_int8, 21);
  const auto tokens = random.tokens(4, kWidth);
  EXPECT_TRUE(all_near(run_whole(*compile(graph, true), 21, tokens),
                       run_whole(*compile(graph, false), 21, tokens), 0));
  const auto backend = GetParam().make(1);
  EXPECT_GT(backend->plan(graph, {.limits = kTestLimits, .coarse_head = true}).weights,
            backend->plan(graph, {kTestLimits}).weights + 21 * kWidth / 4);
}

INSTANTIATE_TEST_SUITE_P(Cpu, CoarseHeads, ::testing::ValuesIn(cpu_subjects()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace nybble::testing
