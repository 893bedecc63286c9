// Each op in each of its kinds, against the reference back end.

#include "conformance/conformance.h"
#include "support/random_codes.h"

namespace nybble::testing {
namespace {

class Ops : public Conformance {
 protected:
  static constexpr int kHeadSize = 8;
  static constexpr int kWidth = 6 * kHeadSize;

  ValueId embed(int width = kWidth) {
    return builder.add(Embed{random.table(kVocabulary, width, Encoding::f32)});
  }

  // The sum of the values, each of which has an embedding of its own: one compile checks them all.
  Graph sum_of(const std::vector<ValueId>& values) {
    ValueId sum = values.front();
    for (const ValueId value : std::span(values).subspan(1)) sum = builder.add(Add{}, {sum, value});
    builder.add(PickRows{}, {sum});
    return std::exchange(builder, {}).finish();
  }

  GraphBuilder builder;
};

TEST_P(Ops, EmbedTakesTokensPositionsAndSplicedRows) {
  std::vector<ValueId> values = {
      builder.add(
          Embed{random.table(kVocabulary, kWidth, Encoding::sym_int4), Embed::Index::token, 1.5F}),
      builder.add(Embed{random.table(50, kWidth, Encoding::bf16), Embed::Index::position})};
  const Graph graph = sum_of(values);
  const auto tokens = random.tokens(20, kVocabulary);
  const auto positions = random.tokens(20, 50);
  const std::vector<float> row = random.floats(kWidth);
  std::vector<const float*> spliced(tokens.size());
  spliced[2] = spliced[17] = row.data();
  const std::vector<PageId> pages = {3};
  const std::vector<BatchSequence> sequences = {{.rows = 20, .pages = {pages}}};
  const std::vector<std::int32_t> picked = {0, 2, 15, 16, 17};
  EXPECT_TRUE(agree(graph, {limits_for(kPageTokens)}, kExact, [&](Executor& executor) {
    std::vector<float> logits(picked.size() * kWidth);
    executor.run({tokens, positions, spliced, sequences, picked}, logits);
    return logits;
  }));
}

TEST_P(Ops, PickRowsAlone) { EXPECT_TRUE(agree_on_prompt(sum_of({embed()}))); }

TEST_P(Ops, LinearOfFloats) {
  std::vector<ValueId> values;
  for (const Encoding encoding : {Encoding::f32, Encoding::fp16, Encoding::bf16}) {
    for (const int inputs : {1, 33, 96}) {
      values.push_back(builder.add(random.linear(19, inputs, encoding), {embed(inputs)}));
    }
  }
  EXPECT_TRUE(agree_on_prompt(sum_of(values)));
}

// Every group holds the extreme code, so that groups of any size give these weights exactly.
TEST_P(Ops, LinearOfIntegers) {
  for (const auto& [encoding, low, high] :
       {std::tuple(Encoding::sym_int4, -8, 7), {Encoding::sym_int8, -127, 127}}) {
    std::vector<ValueId> values;
    for (const int inputs : {5, 32, 100, 256, 300}) {
      std::vector<float> weights(19 * inputs);
      for (int i = 0; i < std::ssize(weights); ++i) {
        const int code = i % inputs % kBlockColumns == 0 ? low : random.between(low, high);
        weights[i] = static_cast<float>(code * (1 + i / inputs % 3)) / (32 * (high + 1));
      }
      const Linear op{RandomSource::weight_of(weights, inputs, encoding), random.floats(19)};
      values.push_back(builder.add(op, {embed(inputs)}));
    }
    EXPECT_TRUE(agree_on_prompt(sum_of(values), GetParam().integer_tolerance))
        << encoding_name(encoding);
  }
}

TEST_P(Ops, LinearInEveryEncodingThatTheDeviceKeeps) {
  const std::vector on_the_npu = {*with_group(Encoding::sym_int4, 128),
                                  *with_group(Encoding::sym_int4, kWholeRow),
                                  *with_group(Encoding::sym_int8, kWholeRow), Encoding::fp8_e4m3};
  std::vector<ValueId> values;
  for (const int inputs : {256, 300}) {
    const ValueId x = embed(inputs);
    for (const Encoding encoding : GetParam().requantizes ? on_the_npu : quantized_encodings()) {
      const Linear op{RandomSource::weight_of(random.floats(19 * inputs, 0.01F), inputs, encoding)};
      values.push_back(builder.add(op, {x}));
    }
  }
  EXPECT_TRUE(agree_on_prompt(sum_of(values), GetParam().integer_tolerance));
}

TEST_P(Ops, NormOfRowsAndOfHeads) {
  std::vector<ValueId> values;
  for (const NormKind kind : {NormKind::rms, NormKind::layer}) {
    for (const int size : {kWidth, kHeadSize}) {
      for (const int bias : {0, size}) {
        const Norm op{kind, 0.05F, random.floats(size, 0.2F, 1), random.floats(bias)};
        values.push_back(builder.add(op, {embed()}));
      }
    }
  }
  EXPECT_TRUE(agree_on_prompt(sum_of(values)));
}

// The thresholds lie within the prompt, so that the frequencies change on the way.
TEST_P(Ops, RotateOfEachKind) {
  std::vector<ValueId> values;
  for (const Rotary& rotary :
       {RandomSource::plain_rotary(4), Rotary{FixedFrequencies{{1, 0.1F}}, 1.3F},
        Rotary{SwitchedFrequencies{20, {1, 0.2F, 0.03F}, {0.5F, 0.1F, 0}}},
        Rotary{GrowingFrequencies{20, 4, 100, 2}},
        Rotary{.frequencies = SteppedFrequencies{12, 4, 100}, .logarithmic_from = 12}}) {
    values.push_back(builder.add(Rotate{kHeadSize, rotary}, {embed()}));
  }
  const Graph graph = sum_of(values);
  const auto tokens = random.tokens(30, kVocabulary);
  std::vector<std::int32_t> positions(tokens.size());
  std::iota(positions.begin(), positions.end(), 0);
  const std::vector<PageId> pages = {0};
  EXPECT_TRUE(agree(graph, {limits_for(kPageTokens)}, kExact, [&](Executor& executor) {
    std::vector<float> all;
    for (const int prompt : {10, 25}) {
      const std::vector<BatchSequence> one = {
          {.rows = 30, .prompt_length = prompt, .pages = {pages}}};
      std::vector<float> logits(tokens.size() * kWidth);
      executor.run({tokens, positions, {}, one, positions}, logits);
      append(all, logits);
    }
    return all;
  }));
}

TEST_P(Ops, RotateOnThreeAxesAtEachSpacing) {
  constexpr int kWideHead = 80;  // several vectors, and a part of one
  std::vector<ValueId> values;
  for (const auto& [pairs, spacing] : {std::pair(40, 0), {40, 1}, {19, 1}, {40, 20}, {6, 2}}) {
    Rotary rotary = RandomSource::plain_rotary(pairs);
    rotary.spacing = spacing;
    for (int pair = 0; pair < pairs; ++pair) rotary.axes.push_back(random.between(0, 2));
    values.push_back(builder.add(Rotate{kWideHead, rotary}, {embed(2 * kWideHead)}));
  }
  const Graph graph = sum_of(values);
  const auto tokens = random.tokens(kChunk + 1, kVocabulary);
  std::vector<std::int32_t> rows;
  std::vector<Coordinates> coordinates;
  for (int row = 0; row < std::ssize(tokens); ++row) {
    rows.push_back(row);
    coordinates.push_back({random.between(0, 99), random.between(0, 99), random.between(0, 99)});
  }
  const std::vector<PageId> pages = {0};
  const std::vector<BatchSequence> one = {{.rows = kChunk + 1, .pages = {pages}}};
  EXPECT_TRUE(agree(graph, {limits_for(kPageTokens)}, kExact, [&](Executor& executor) {
    std::vector<float> logits(tokens.size() * graph.output_width());
    executor.run({tokens, rows, {}, one, rows, coordinates}, logits);
    return logits;
  }));
}

// Two sequences, one of them long enough for a second segment and for pages to be scattered.
TEST_P(Ops, AttentionWithSoftCapsAndSlopes) {
  std::vector<ValueId> values;
  for (const auto& [kv_heads, window, cap, slopes] :
       {std::tuple(2, 0, 1.5F, 0), {6, 20, 50.0F, 0}, {6, 0, 0.0F, 6}, {2, 9, 2.0F, 6}}) {
    const Attention op{.heads = 6,
                       .kv_heads = kv_heads,
                       .head_size = kHeadSize,
                       .scale = 0.7F,
                       .window = window,
                       .soft_cap = cap,
                       .slopes = random.floats(slopes, 0.01F, 0.03F)};
    const int width = kv_heads * kHeadSize;
    values.push_back(builder.add(op, {embed(), embed(width), embed(width)}));
  }
  const Graph graph = sum_of(values);
  const auto tokens = random.tokens(272, kVocabulary);
  EXPECT_TRUE(
      agree(graph, {limits_for(5 * kPageTokens), CacheType::f32}, kExact, [&](Executor& on) {
        std::vector<float> all = run_step(on, kWidth, {{tokens, 0, 7, 1}, {tokens, 0, 130}});
        append(all, run_step(on, kWidth, {{tokens, 130, 270}}));
        append(all, run_step(on, kWidth, {{tokens, 270, 271}, {tokens, 7, 9, 1}}));
        append(all, run_step(on, kWidth, {{tokens, 271, 272}}));
        return all;
      }));
}

TEST_P(Ops, AttentionAmongRowsThatSeeOneAnother) {
  Graph graph = sum_of({builder.add(Attention{6, 2, kHeadSize, 0.4F},
                                    {embed(), embed(2 * kHeadSize), embed(2 * kHeadSize)})});
  graph.blank_filling.emplace();
  const auto tokens = random.tokens(40, kVocabulary);
  std::vector<std::int32_t> rows(tokens.size());
  std::iota(rows.begin(), rows.end(), 0);
  const std::vector<PageId> pages = {2, 1};
  const auto logits = [&](Executor& executor, int two_way) {
    const std::vector<BatchSequence> two = {
        {.rows = 3, .pages = {std::span(pages).first(1)}},
        {.first_row = 3, .rows = 37, .pages = {std::span(pages).last(1)}, .two_way = two_way}};
    std::vector<float> out(tokens.size() * kWidth);
    executor.run({tokens, rows, {}, two, rows}, out);
    return out;
  };
  const CompileOptions options{limits_for(kPageTokens), CacheType::f32};
  EXPECT_TRUE(agree(graph, options, kExact, [&](Executor& on) { return logits(on, 35); }));
  const auto plain = reference(graph, options);
  EXPECT_FALSE(all_near(logits(*plain, 35), logits(*plain, 0), kHalves));
}

TEST_P(Ops, ScaleAndSoftCap) {
  const ValueId large = builder.add(Scale{300}, {embed()});
  EXPECT_TRUE(agree_on_prompt(
      sum_of({builder.add(Scale{-0.3F}, {embed()}), builder.add(SoftCap{0.8F}, {embed()}),
              builder.add(SoftCap{30}, {embed()}), builder.add(SoftCap{2}, {large})})));
}

TEST_P(Ops, AttentionWithGroupsAndWindows) {
  std::vector<ValueId> values;
  for (const auto& [kv_heads, window] : {std::pair(6, 0), {2, 0}, {1, 1}, {3, 5}, {2, 20}}) {
    const Attention op{6, kv_heads, kHeadSize, 0.2F + 0.1F * kv_heads, window};
    const int width = kv_heads * kHeadSize;
    values.push_back(builder.add(op, {embed(), embed(width), embed(width)}));
  }
  EXPECT_TRUE(agree_on_prompt(sum_of(values)));
}

TEST_P(Ops, ActivateAndGate) {
  std::vector<ValueId> values;
  for (const Activation activation :
       {Activation::silu, Activation::gelu_tanh, Activation::gelu_erf, Activation::relu}) {
    values.push_back(builder.add(Activate{activation}, {embed()}));
    values.push_back(builder.add(Gate{activation}, {embed(), embed()}));
  }
  EXPECT_TRUE(agree_on_prompt(sum_of(values)));
}

INSTANTIATE_TEST_SUITE_P(All, Ops, ::testing::ValuesIn(subjects()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace nybble::testing
