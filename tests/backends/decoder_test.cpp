// Whole random decoders: however the work is cut, the bits are the same.

#include <gtest/gtest.h>

#include "backends/reference/reference_backend.h"
#include "backends/subjects.h"
#include "support/random_graph.h"
#include "support/run_graph.h"

namespace nybble::testing {
namespace {

class Decoder : public ::testing::TestWithParam<Subject> {
 protected:
  static constexpr int kWidth = RandomSource::DecoderShape().vocabulary;

  static std::unique_ptr<Executor> compile(const Graph& graph, int threads,
                                           CacheType cache = CacheType::f16) {
    return GetParam().make(threads)->compile(graph, {kTestLimits, cache});
  }

  static std::unique_ptr<Executor> reference(const Graph& graph, CacheType cache) {
    return make_reference_backend(std::make_shared<ThreadPool>(1))
        ->compile(graph, {kTestLimits, cache});
  }

  RandomSource random{11};
};

TEST_P(Decoder, AgreesWithTheReference) {
  for (const Encoding encoding :
       {Encoding::sym_int4, Encoding::sym_int8, Encoding::q4_k, Encoding::fp8_e4m3, Encoding::fp16,
        Encoding::bf16, Encoding::f32}) {
    const Graph graph = random.decoder({.encoding = encoding});
    const auto tokens = random.tokens(70, kWidth);
    EXPECT_TRUE(all_near(run_whole(*compile(graph, 2, CacheType::f32), kWidth, tokens),
                         run_whole(*reference(graph, CacheType::f32), kWidth, tokens),
                         is_integer(encoding) ? 0.15F : 1e-4F))
        << encoding_name(encoding);
  }
}

TEST_P(Decoder, ChunksAndThreadsChangeNoBit) {
  for (const auto& [encoding, window] :
       {std::pair(Encoding::sym_int4, 0), {Encoding::sym_int8, 270}, {Encoding::bf16, 20}}) {
    const Graph graph = random.decoder({.encoding = encoding, .window = window});
    const auto tokens = random.tokens(window == 20 ? 300 : 560, kWidth);
    const auto chunk = [&] { return random.between(1, random.between(0, 3) == 0 ? 40 : 8); };
    EXPECT_TRUE(all_near(run_chunks(*compile(graph, 3), kWidth, tokens, chunk),
                         run_whole(*compile(graph, 1), kWidth, tokens), 0))
        << encoding_name(encoding);
  }
}

TEST_P(Decoder, BatchingChangesNoBit) {
  const Graph graph = random.decoder({.encoding = Encoding::sym_int4});
  const auto executor = compile(graph, 3);
  const std::vector tokens = {random.tokens(300, kWidth), random.tokens(90, kWidth),
                              random.tokens(280, kWidth)};
  int calls = 0;  // every other step has only a few rows
  const auto logits = run_together(
      *executor, kWidth, tokens, [&] { return random.between(1, calls++ / 3 % 2 == 0 ? 2 : 30); });
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    EXPECT_TRUE(all_near(logits[i], run_whole(*executor, kWidth, tokens[i]), 0)) << i;
  }
}

TEST_P(Decoder, StateTravelsToTheReferenceAndBack) {
  constexpr int kPrompt = 83;
  for (const auto& [cache, head_size] :
       {std::pair(CacheType::f16, 32), {CacheType::f16, 22}, {CacheType::f32, 16}}) {
    const Graph graph = random.decoder({.head_size = head_size});
    const auto tokens = random.tokens(kPrompt + 1, kWidth);
    const auto hand_over = [&](const Executor& from, Executor& to) {
      const std::vector<PageId> pages = scattered_pages(0);
      for (int state = 0; state < std::ssize(graph.states); ++state) {
        for (const Slice slice : {Slice{pages[0], 0, 5}, Slice{pages[0], 5, kPageTokens - 5},
                                  Slice{pages[1], 0, kPrompt - kPageTokens}}) {
          const StateSpec& spec = graph.states[state];
          std::vector<std::uint16_t> keys(std::size_t{1} * slice.count * spec.heads *
                                          spec.head_size);
          std::vector<std::uint16_t> values(keys.size());
          from.read_state(state, slice, {keys, values});
          to.write_state(state, slice, {keys, values});
        }
      }
    };
    const auto first = compile(graph, 1, cache);
    const auto second = reference(graph, cache);
    const auto third = compile(graph, 1, cache);
    run_step(*first, kWidth, {{tokens, 0, kPrompt}});
    hand_over(*first, *second);
    hand_over(*second, *third);
    const std::vector<Part> last = {{tokens, kPrompt, kPrompt + 1}};
    const std::vector<float> expected = run_step(*first, kWidth, last);
    EXPECT_TRUE(all_near(run_step(*second, kWidth, last), expected, 5e-3F));
    EXPECT_TRUE(
        all_near(run_step(*third, kWidth, last), expected, cache == CacheType::f16 ? 0 : 5e-3F));
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Decoder, ::testing::ValuesIn(cpu_subjects()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace nybble::testing
