#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include "support/random_graph.h"

// Seeded graphs with experts and recurrent state, in awkward sizes.
namespace nybble::testing {

inline ValueId add_random_experts(GraphBuilder& graph, RandomSource& random, ValueId x,
                                  Encoding encoding, Weighting weighting) {
  const int width = graph.width(x);
  const int count = random.between(3, 9);
  const int inner = random.between(20, 70);
  Experts op{.chosen = random.between(1, 3), .weighting = weighting};
  for (int i = 0; i < count; ++i) {
    // A file may store an expert's matrices in different encodings.
    op.experts.push_back({random.linear(inner, width, encoding).weight,
                          random.linear(inner, width, i == 1 ? Encoding::bf16 : encoding).weight,
                          random.linear(width, inner, encoding).weight});
  }
  const ValueId scores = graph.add(random.linear(count, width, Encoding::f32), {x});
  return graph.add(std::move(op), {x, scores});
}

inline ValueId add_random_filter(GraphBuilder& graph, RandomSource& random, ValueId x, int taps) {
  return graph.add(Convolve{taps, random.floats(taps * graph.width(x), 0.6F)}, {x});
}

// It forgets slowly, so that a wrong state still shows hundreds of rows later.
inline ValueId add_random_delta_rule(GraphBuilder& graph, RandomSource& random, ValueId x,
                                     int value_size) {
  DeltaRule op{.key_heads = 2, .value_heads = 4, .key_size = 19, .value_size = value_size};
  op.tiled = value_size % 2 == 0;
  op.rates = {0.001F, 0.01F, 0.3F, 9};
  op.step_bias = {-1, 0.5F, 0, 25};
  const auto project = [&](int outputs) {
    return graph.add(random.linear(outputs, graph.width(x), Encoding::f32), {x});
  };
  const ValueId mixed = project(2 * op.key_heads * op.key_size + op.value_heads * value_size);
  const ValueId steps = project(op.value_heads);
  const ValueId strengths = project(op.value_heads);
  return graph.add(std::move(op), {mixed, steps, strengths});
}

// Experts, a convolution, the delta rule, attention, and experts on the picked rows.
inline Graph hybrid_decoder(RandomSource& random, Encoding encoding) {
  constexpr int kVocabulary = RandomSource::DecoderShape().vocabulary;
  const int width = 2 * random.between(9, 20);
  GraphBuilder graph;
  ValueId x = graph.add(Embed{random.table(kVocabulary, width, encoding)});
  const auto add_projected = [&](ValueId branch) {
    const Linear projection = random.linear(width, graph.width(branch), encoding);
    x = graph.add(Add{}, {x, graph.add(projection, {branch})});
  };
  add_projected(add_random_experts(graph, random, x, encoding, Weighting::softmax_of_all));
  add_projected(add_random_delta_rule(graph, random, add_random_filter(graph, random, x, 4), 21));
  add_projected(graph.add(Attention{2, 2, width / 2, 0.1F}, {x, x, x}));
  x = graph.add(PickRows{}, {x});
  add_projected(add_random_experts(graph, random, x, encoding, Weighting::softmax_of_chosen));
  graph.add(random.linear(kVocabulary, width, encoding), {x});
  return std::move(graph).finish();
}

}  // namespace nybble::testing
