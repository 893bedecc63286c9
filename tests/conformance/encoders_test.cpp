// The ops of graphs without state, against the reference back end.

#include "conformance/conformance.h"

namespace nybble::testing {
namespace {

using Encoders = Conformance;

// The second sequence spans two softmax segments, and one window looks at other rows.
TEST_P(Encoders, MutualAttentionOverSequencesAndWindows) {
  constexpr int kHeads = 3;
  constexpr int kHeadSize = 12;
  constexpr int kWidth = kHeads * kHeadSize;
  constexpr int kRows = 300;
  GraphBuilder builder;
  const ValueId queries = builder.add(Input{0, kWidth});
  const ValueId keys = builder.add(Input{kWidth, kWidth});
  const ValueId values = builder.add(Activate{Activation::tanh}, {builder.add(Input{5, kWidth})});
  const ValueId whole =
      builder.add(MutualAttention{kHeads, kHeadSize, 0.4F}, {queries, keys, values});
  const ValueId local =
      builder.add(MutualAttention{kHeads, kHeadSize, 0.3F, true}, {queries, keys, values});
  const ValueId picked = builder.add(PickRows{}, {builder.add(Add{}, {whole, local})});
  builder.add(Activate{Activation::gelu_quick}, {picked});
  const Graph graph = std::move(builder).finish();
  ASSERT_EQ(graph.input_width(), 2 * kWidth);

  const std::vector<float> floats = random.floats(kRows * 2 * kWidth);
  const std::vector<BatchSequence> sequences = {{.rows = 7}, {.first_row = 7, .rows = kRows - 7}};
  const std::vector<Window> windows = {{0, 7, 0, 7}, {7, 4, 11, 289}, {11, 289, 20, 1}};
  const Limits limits{.rows = kRows + 20, .picked_rows = kRows, .sequences = 2, .context = kRows};
  EXPECT_TRUE(agree(graph, {limits, CacheType::f32}, kExact, [&](Executor& executor) {
    std::vector<float> all;
    for (const std::size_t rows : {kRows, 7}) {
      std::vector<std::int32_t> each(rows);
      std::iota(each.begin(), each.end(), 0);
      std::vector<const float*> inputs;
      for (const int row : each) inputs.push_back(&floats[row * 2 * kWidth]);
      const bool both = rows == kRows;
      std::vector<float> out(rows * kWidth);
      executor.run({.tokens = each,
                    .positions = each,
                    .sequences = std::span(sequences).first(both ? 2 : 1),
                    .picked = each,
                    .inputs = inputs,
                    .windows = std::span(windows).first(both ? 3 : 1)},
                   out);
      append(all, out);
    }
    return all;
  }));
}

INSTANTIATE_TEST_SUITE_P(All, Encoders, ::testing::ValuesIn(subjects()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace nybble::testing
