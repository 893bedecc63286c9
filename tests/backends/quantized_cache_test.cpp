// The int8, fp8 and int4 caches, against the reference back end's floats.

#include <gtest/gtest.h>

#include "backends/cpu/kv_cache.h"
#include "backends/reference/reference_backend.h"
#include "backends/subjects.h"
#include "base/error.h"
#include "base/half.h"
#include "support/random_graph.h"
#include "support/run_graph.h"

namespace nybble::testing {
namespace {

constexpr CacheType kQuantizedCaches[] = {CacheType::int8, CacheType::fp8, CacheType::int4};

// Of attention's output, on normal values with scores of about one. Rounding alone gives 2% and
// 14%.
double allowed_error(CacheType type) { return type == CacheType::int4 ? 0.2 : 0.03; }

double relative_error(std::span<const float> actual, std::span<const float> expected) {
  double error = 0;
  double energy = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    energy += std::pow(expected[i], 2);
  }
  return std::sqrt(error / energy);
}

std::unique_ptr<Executor> on_reference(const Graph& graph, CacheType type = CacheType::f32) {
  return make_reference_backend(std::make_shared<ThreadPool>(1))
      ->compile(graph, {kTestLimits, type});
}

class QuantizedCache : public ::testing::TestWithParam<Subject> {
 protected:
  static constexpr int kTokens = 97;

  static std::unique_ptr<Executor> compile(const Graph& graph, CacheType type, int threads = 2) {
    return GetParam().make(threads)->compile(graph, {kTestLimits, type});
  }

  static ValueId rows_in(GraphBuilder& graph, std::vector<float> values) {
    const int width = static_cast<int>(values.size()) / kTokens;
    return graph.add(Embed{RandomSource::weight_of(std::move(values), width, Encoding::f32)});
  }

  static Graph finish(GraphBuilder& graph, const Attention& op,
                      std::initializer_list<ValueId> inputs) {
    graph.add(PickRows{}, {graph.add(op, inputs)});
    return std::move(graph).finish();
  }

  // Normal values, but that each head's last two channels have this bias, as Qwen2.5's have.
  ValueId biased(GraphBuilder& graph, int heads, int head_size, float bias) {
    Linear op = random.linear(heads * head_size, 40, Encoding::f32);
    op.bias.assign(op.weight.rows(), 0);
    for (int head = 1; head <= heads; ++head) {
      op.bias[head * head_size - 1] = bias;
      op.bias[head * head_size - 2] = -bias / 2;
    }
    return graph.add(op, {rows_in(graph, random.floats(kTokens * 40))});
  }

  Graph attention(Attention op, float key_bias = 0, float query_bias = 0) {
    op.scale = 1 / std::sqrt(static_cast<float>(op.head_size));
    GraphBuilder graph;
    return finish(graph, op,
                  {biased(graph, op.heads, op.head_size, query_bias),
                   biased(graph, op.kv_heads, op.head_size, key_bias),
                   biased(graph, op.kv_heads, op.head_size, 0)});
  }

  // Against an f16 cache, whose own rounding of loud channels is no better.
  void expect_near_reference(const Graph& graph, int rows) {
    const auto tokens = random.tokens(rows, kTokens);
    const auto expected =
        run_whole(*on_reference(graph, CacheType::f16), graph.output_width(), tokens);
    for (const CacheType type : kQuantizedCaches) {
      const auto actual = run_whole(*compile(graph, type), graph.output_width(), tokens);
      EXPECT_LT(relative_error(actual, expected), allowed_error(type))
          << cache_type_name(type) << ", heads of " << graph.states[0].head_size;
    }
  }

  RandomSource random{23};
};

TEST_P(QuantizedCache, AnyHeadSizeGroupAndMask) {
  expect_near_reference(attention({.heads = 1, .kv_heads = 1, .head_size = 2}), 300);
  expect_near_reference(attention({.heads = 14, .kv_heads = 2, .head_size = 14}), 40);
  expect_near_reference(attention({.heads = 1, .kv_heads = 1, .head_size = 80}), 70);
  expect_near_reference(attention({.heads = 2, .kv_heads = 1, .head_size = 150}), 35);
  expect_near_reference(attention({.heads = 1, .kv_heads = 1, .head_size = 32, .window = 37}), 300);
  expect_near_reference(
      attention(
          {.heads = 2, .kv_heads = 1, .head_size = 64, .soft_cap = 1, .slopes = {0.5F, 0.1F}}),
      50);
}

TEST_P(QuantizedCache, LoudBiasesCostNoAccuracy) {
  const Attention op{.heads = 4, .kv_heads = 2, .head_size = 32};
  expect_near_reference(attention(op, 300, 0), 70);
  expect_near_reference(attention(op, 0, 30), 70);
  expect_near_reference(attention(op, 200, 20), 70);
}

// No bias announces this one. Rounded as it is, it would leave the other channels 3 bits of 8.
TEST_P(QuantizedCache, MixingSpreadsAnOutlier) {
  constexpr int kSize = 128;
  std::vector<float> keys = random.floats(kTokens * kSize);
  for (int token = 0; token < kTokens; ++token) keys[token * kSize + 5] = 40;
  GraphBuilder builder;
  const Graph graph =
      finish(builder, {.heads = 1, .kv_heads = 1, .head_size = kSize, .scale = 0.09F},
             {rows_in(builder, random.floats(kTokens * kSize)), rows_in(builder, keys),
              rows_in(builder, random.floats(kTokens * kSize))});
  const auto tokens = random.tokens(60, kTokens);
  EXPECT_LT(relative_error(run_whole(*compile(graph, CacheType::int8), kSize, tokens),
                           run_whole(*on_reference(graph), kSize, tokens)),
            0.045);
}

// Every code is at its largest, with the sign of its partner, and some tokens have all the weight.
TEST_P(QuantizedCache, SumsOfTheLargestCodesDoNotOverflow) {
  constexpr int kSize = 32;
  for (const unsigned pattern : {0xFFFFU, 0x3333U, 0x0003U}) {
    const auto rows = [&](const auto& mixed) {
      std::vector<float> values(std::size_t{kTokens} * kSize);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = mixed(i / kSize, i % kSize);
      for (std::size_t i = 0; i < values.size(); i += kSize) cpu::unmix_channels(&values[i], kSize);
      return values;
    };
    const auto sign = [&](std::size_t i) { return (pattern >> i % 16 & 1U) != 0 ? 1.0F : -1.0F; };
    GraphBuilder builder;
    const Graph graph =
        finish(builder, {.heads = 1, .kv_heads = 1, .head_size = kSize, .scale = 2},
               {rows_in(builder, rows([&](auto, auto i) { return std::max(sign(i), 0.0F); })),
                rows_in(builder, rows([&](auto token, auto) { return sign(token); })),
                rows_in(builder, rows([&](auto token, auto) { return sign(token); }))});
    std::vector<std::int32_t> tokens(40);
    std::iota(tokens.begin(), tokens.end(), 0);
    EXPECT_LT(relative_error(run_whole(*compile(graph, CacheType::int8), kSize, tokens),
                             run_whole(*on_reference(graph), kSize, tokens)),
              0.03)
        << pattern;
  }
}

TEST_P(QuantizedCache, ChunksThreadsBatchesAndStaleSlotsChangeNoBit) {
  for (const CacheType type : kQuantizedCaches) {
    const int window = type == CacheType::int4 ? 70 : 0;
    const Graph graph =
        attention({.heads = 3, .kv_heads = 1, .head_size = 20, .window = window}, 50);
    const int width = graph.output_width();
    const std::vector tokens = {random.tokens(290, kTokens), random.tokens(40, kTokens)};
    const auto executor = compile(graph, type, 3);
    run_whole(*executor, width, random.tokens(100, kTokens));
    int calls = 0;  // every other step has so few rows that the context is split
    const auto together = run_together(
        *executor, width, tokens, [&] { return random.between(1, calls++ / 2 % 2 == 0 ? 2 : 25); });
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      EXPECT_TRUE(all_near(together[i], run_whole(*compile(graph, type, 1), width, tokens[i]), 0))
          << cache_type_name(type);
    }
  }
}

TEST_P(QuantizedCache, StateIsCopiedExactlyAndTravelsAsHalves) {
  constexpr int kPrompt = 45;
  const Graph graph = attention({.heads = 2, .kv_heads = 2, .head_size = 22}, 20);
  const int width = graph.output_width();
  const auto tokens = random.tokens(kPrompt + 9, kTokens);
  const Slice slice{scattered_pages(0)[0], 0, kPrompt};
  const auto rest = [&](Executor& executor, int index = 0) {
    return run_step(executor, width, {{tokens, kPrompt, kPrompt + 9, index}});
  };
  const auto hand_over = [&](const Executor& from, Executor& to) {
    std::vector<std::uint16_t> keys(static_cast<std::size_t>(kPrompt) * width);
    std::vector<std::uint16_t> values(keys.size());
    from.read_state(0, slice, {keys, values});
    to.write_state(0, slice, {keys, values});
  };
  const auto exact = on_reference(graph);
  run_step(*exact, width, {{tokens, 0, kPrompt}});
  for (const CacheType type : kQuantizedCaches) {
    const auto own = compile(graph, type);
    run_step(*own, width, {{tokens, 0, kPrompt}});
    own->copy_page(CachePool::full, slice.page, scattered_pages(1)[0], kPrompt);
    EXPECT_TRUE(all_near(rest(*own, 1), rest(*own), 0));

    const auto reader = on_reference(graph);
    const auto written = compile(graph, type);
    hand_over(*own, *reader);
    hand_over(*exact, *written);
    EXPECT_LT(relative_error(rest(*reader), rest(*exact)), allowed_error(type));
    EXPECT_LT(relative_error(rest(*written), rest(*exact)), allowed_error(type));
  }
}

TEST_P(QuantizedCache, TakesZerosAndHugeValuesButRefusesInfinities) {
  const Attention op{.heads = 1, .kv_heads = 1, .head_size = 8};
  const auto tokens = random.tokens(5, kTokens);
  const auto filled_with = [&](float value) {
    GraphBuilder graph;
    const ValueId x = rows_in(graph, std::vector<float>(std::size_t{kTokens} * 8, value));
    const ValueId squared = graph.add(Gate{Activation::relu}, {x, x});
    return finish(graph, op, {x, squared, squared});
  };
  for (const CacheType type : kQuantizedCaches) {
    EXPECT_TRUE(
        all_near(run_whole(*compile(filled_with(0), type), 8, tokens), std::vector<float>(40), 0));
    EXPECT_LT(relative_error(run_whole(*compile(filled_with(1e4F), type), 8, tokens),
                             std::vector<float>(40, kMaxHalf)),
              allowed_error(type));
    EXPECT_THROW(run_whole(*compile(filled_with(1e30F), type), 8, tokens), Error);
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, QuantizedCache, ::testing::ValuesIn(cpu_subjects()),
                         ::testing::PrintToStringParamName());

TEST(CacheSlots, MoveExactlyAndLeaveTheirNeighbours) {
  constexpr int kSize = 40;
  RandomSource random(5);
  for (const CacheType type : kQuantizedCaches) {
    const cpu::KvCache cache({{{.heads = 1, .head_size = kSize}, {3, 17}}}, type, 2);
    const cpu::HeadCache head = cache.head(0, 0);
    std::vector<float> scratch(cpu::padded_head(kSize));
    const auto held = [&](int slot) {
      std::vector<float> both(2 * scratch.size());
      cpu::decode_key(head, {slot / kPageTokens, slot % kPageTokens}, both.data());
      cpu::decode_value(head, {slot / kPageTokens, slot % kPageTokens}, &both[scratch.size()]);
      return both;
    };
    std::vector<std::vector<float>> expected;
    for (int slot = 0; slot < 2 * kPageTokens; ++slot) {
      const std::vector<float> key = random.floats(kSize);
      cpu::encode_slot(head, {slot / kPageTokens, slot % kPageTokens}, key.data(),
                       random.floats(kSize, 9).data(), scratch.data());
      EXPECT_LT(relative_error(expected.emplace_back(held(slot)), key), allowed_error(type));
    }
    for (int move = 0; move < 50; ++move) {
      const int from = random.between(0, 2 * kPageTokens - 1);
      const int to = random.between(0, 2 * kPageTokens - 1);
      cpu::copy_slot(head, {from / kPageTokens, from % kPageTokens},
                     {to / kPageTokens, to % kPageTokens});
      expected[to] = expected[from];
    }
    for (int slot = 0; slot < 2 * kPageTokens; ++slot) EXPECT_EQ(held(slot), expected[slot]);
  }
}

TEST(CacheSlots, AreInThePlanAndRefusedByTheReference) {
  const Graph graph = RandomSource(3).decoder({.head_size = 64});
  const auto backend = cpu_subjects().front().make(1);
  const auto bytes = [&](CacheType type) {
    return static_cast<double>(backend->plan(graph, {kTestLimits, type}).cache);
  };
  EXPECT_NEAR(bytes(CacheType::int8) / bytes(CacheType::f16), 0.52, 0.02);
  EXPECT_EQ(bytes(CacheType::fp8), bytes(CacheType::int8));
  EXPECT_NEAR(bytes(CacheType::int4) / bytes(CacheType::f16), 0.27, 0.02);
  EXPECT_THROW(on_reference(graph, CacheType::int8), Error);
}

}  // namespace
}  // namespace nybble::testing
