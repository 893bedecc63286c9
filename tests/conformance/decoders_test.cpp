// Whole random decoders, driven as the engine drives them, against the reference back end.

#include <thread>

#include "conformance/conformance.h"

namespace nybble::testing {
namespace {

class Decoders : public Conformance {
 protected:
  // Each layer alike, and enough of them for the NPU plug-in to fold them into one.
  Graph deep_decoder(Encoding encoding) {
    constexpr int kWidth = 160;
    const Rotate rotate{16, RandomSource::plain_rotary(8)};
    GraphBuilder graph;
    const auto project = [&](ValueId x, int outputs) {
      return graph.add(Linear{random.linear(outputs, graph.width(x), encoding).weight}, {x});
    };
    const auto norm = [&](ValueId x) {
      return graph.add(Norm{NormKind::rms, 1e-5F, random.floats(kWidth, 0.1F, 1)}, {x});
    };
    ValueId x = graph.add(Embed{random.table(kVocabulary, kWidth, encoding)});
    for (int layer = 0; layer < 8; ++layer) {
      ValueId normed = norm(x);
      const ValueId mixed =
          graph.add(Attention{4, 2, 16, 0.25F, layer % 2 == 0 ? 0 : 10},
                    {graph.add(rotate, {project(normed, 64)}),
                     graph.add(rotate, {project(normed, 32)}), project(normed, 32)});
      x = graph.add(Add{}, {x, project(mixed, kWidth)});
      normed = norm(x);
      const ValueId gated = graph.add(Gate{}, {project(normed, 64), project(normed, 64)});
      x = graph.add(Add{}, {x, project(gated, kWidth)});
    }
    project(norm(graph.add(PickRows{}, {x})), kVocabulary);
    return std::move(graph).finish();
  }
};

// Moves the first `tokens` slots of sequence 0, the states on threads of their own.
void hand_over(const Graph& graph, const Executor& from, Executor& to, int tokens) {
  const std::vector<PageId> pages = scattered_pages(0);
  std::vector<std::jthread> threads;
  for (int state = 0; state < std::ssize(graph.states); ++state) {
    threads.emplace_back([&, state] {
      const StateSpec& spec = graph.states[state];
      for (int slot = 0; slot < tokens;) {
        const int first = slot % kPageTokens;
        const Slice slice{pages[slot / kPageTokens], first,
                          std::min({41, kPageTokens - first, tokens - slot})};
        std::vector<std::uint16_t> keys(std::size_t{1} * slice.count * spec.heads * spec.head_size);
        std::vector<std::uint16_t> values(keys.size());
        from.read_state(state, slice, {keys, values});
        to.write_state(state, slice, {keys, values});
        slot += slice.count;
      }
    });
  }
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(sum);
}

TEST_P(Decoders, InTheCommonEncodings) {
  for (const Encoding encoding : {Encoding::sym_int4, Encoding::sym_int8, Encoding::q4_k,
                                  Encoding::fp16, Encoding::bf16, Encoding::f32}) {
    if (is_integer(encoding) && GetParam().requantizes) continue;  // see the next test
    EXPECT_TRUE(agree_on_prompt(random.decoder({.encoding = encoding}),
                                is_integer(encoding) ? GetParam().integer_tolerance : kExact))
        << encoding_name(encoding);
  }
}

// A device with groups of its own cannot match the reference's weights. It may stray from the
// unquantized model by half as much again as they do in int4; in int8, where the CPU also rounds
// its activations, by twice as much.
TEST_P(Decoders, QuantizedDeepOnesStayNearTheUnquantized) {
  const CompileOptions options{limits_for(kPageTokens)};
  const auto tokens = random.tokens(kChunk + 9, kVocabulary);
  const auto logits = [&](const std::unique_ptr<Executor>& executor) {
    int rows = kChunk + 5;
    return run_chunks(*executor, kVocabulary, tokens, [&] { return std::exchange(rows, 1); });
  };
  const Graph graph = deep_decoder(Encoding::f32);
  const std::vector<float> exact = logits(reference(graph, options));
  EXPECT_TRUE(all_near(logits(reloaded(graph, options)), exact, kHalves));
  for (const auto& [encoding, factor] :
       {std::pair(Encoding::sym_int4, 1.5), {Encoding::sym_int8, 2.0}}) {
    for (const Weight& weight : graph.weights()) weight.set_encoding(encoding);
    EXPECT_LT(distance(logits(compile(graph, options)), exact),
              factor * distance(logits(reference(graph, options)), exact))
        << encoding_name(encoding);
  }
}

// Each prompt takes over the pages of the one before, whose rows must no longer count.
TEST_P(Decoders, PromptsOfEveryLengthAndASecondTurn) {
  const Graph graph = random.decoder({});
  const CompileOptions options{limits_for(4 * kPageTokens)};
  const auto subject = compile(graph, options);
  const auto expected = reference(graph, options);
  for (const int prompt : {1, kChunk - 1, kChunk, kChunk + 1, 4 * kChunk, 9 * kChunk + 5, 2}) {
    const auto tokens = random.tokens(prompt == 2 ? 40 : prompt + 107, kVocabulary);
    const auto chat = [&](Executor& executor) {
      const std::vector steps = {prompt, 1, 1, 1, 21, 1, 1, 81};
      return run_chunks(executor, kVocabulary, tokens,
                        [&, step = 0]() mutable { return steps.at(step++); });
    };
    EXPECT_TRUE(all_near(chat(*subject), chat(*expected), kHalves)) << prompt;
  }
}

TEST_P(Decoders, WindowsShorterThanTheContext) {
  const Graph graph = random.decoder({.window = 70});
  const auto tokens = random.tokens(330, kVocabulary);
  EXPECT_TRUE(agree(graph, {kTestLimits, CacheType::f32}, kExact, [&](Executor& executor) {
    RandomSource steps(3);
    return run_chunks(executor, kVocabulary, tokens,
                      [&] { return steps.coin() ? 1 : steps.between(1, 40); });
  }));
}

// Together the sequences hold more pages than one context has.
TEST_P(Decoders, BatchesOfSeveralSequences) {
  const Graph graph = random.decoder({});
  const std::vector tokens = {random.tokens(128, kVocabulary), random.tokens(30, kVocabulary),
                              random.tokens(100, kVocabulary), random.tokens(70, kVocabulary)};
  EXPECT_TRUE(agree(graph, {limits_for(128), CacheType::f32}, kExact, [&](Executor& executor) {
    RandomSource steps(5);
    std::vector<int> done(tokens.size());
    std::vector<float> logits;
    for (int step = 0; step < 60; ++step) {
      std::vector<Part> parts;
      const int most = steps.coin() ? 1 : 20;
      for (int i = 0; i < std::ssize(tokens); ++i) {
        const int end = std::min<int>(done[i] + steps.between(0, most), tokens[i].size());
        if (end > done[i]) parts.push_back({tokens[i], std::exchange(done[i], end), end, i});
      }
      if (!parts.empty()) append(logits, run_step(executor, kVocabulary, parts));
    }
    return logits;
  }));
}

TEST_P(Decoders, SharedAndCopiedPagesAndUnpickedRows) {
  constexpr int kPrompt = kPageTokens + 20;
  constexpr int kCommon = kPageTokens + 9;
  const Graph graph = random.decoder({});
  const auto prompt = random.tokens(kPrompt, kVocabulary);
  const auto next = random.tokens(3, kVocabulary);
  EXPECT_TRUE(agree(graph, {limits_for(128), CacheType::f32}, kExact, [&](Executor& executor) {
    const std::vector<PageId> first = {40, 7};
    const std::vector<PageId> second = {40, 22};
    std::vector<std::int32_t> positions(kPrompt);
    std::iota(positions.begin(), positions.end(), 0);
    std::vector<BatchSequence> sequences = {{.rows = kPrompt, .pages = {first}}};
    executor.run({prompt, positions, {}, sequences, {}}, {});

    executor.copy_page(CachePool::full, 7, 22, kCommon - kPageTokens);
    sequences = {{0, 1, kPrompt, 0, {first}}, {1, 2, kCommon, 0, {second}}};
    positions = {kPrompt, kCommon, kCommon + 1};
    const std::vector<std::int32_t> picked = {0, 2};
    std::vector<float> logits(picked.size() * kVocabulary);
    executor.run({next, positions, {}, sequences, picked}, logits);
    return logits;
  }));
}

TEST_P(Decoders, StateTravelsInBothDirections) {
  constexpr int kPrompt = 83;
  constexpr int kReply = kPrompt + 20;
  const Graph graph = random.decoder({});
  const auto tokens = random.tokens(kReply + 1, kVocabulary);
  for (const CacheType cache : {CacheType::f16, CacheType::f32}) {
    const CompileOptions options{limits_for(128), cache};
    const std::vector<float> expected = run_whole(*reference(graph, options), kVocabulary, tokens);
    const auto subject = compile(graph, options);
    const auto before = reference(graph, options);
    const auto after = reference(graph, options);
    std::vector<float> logits = run_step(*before, kVocabulary, {{tokens, 0, kPrompt}});
    hand_over(graph, *before, *subject, kPrompt);
    append(logits, run_step(*subject, kVocabulary, {{tokens, kPrompt, kReply}}));
    hand_over(graph, *subject, *after, kReply);
    append(logits, run_step(*after, kVocabulary, {{tokens, kReply, kReply + 1}}));
    EXPECT_TRUE(all_near(logits, expected, kHalves));
  }
}

INSTANTIATE_TEST_SUITE_P(All, Decoders, ::testing::ValuesIn(subjects()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace nybble::testing
