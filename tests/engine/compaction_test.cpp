// SnapKV: which slots stay, what becomes of the pages, and where it is refused.

#include "graph/compaction.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "backends/reference/reference_backend.h"
#include "engine/placement/staged_executor.h"
#include "engine/rig.h"
#include "engine/scripted.h"
#include "support/windowed_graph.h"

namespace nybble::testing {
namespace {

TEST(KeptSlots, AreTheBestWithTheirNeighboursAndTheObservedRows) {
  std::vector<float> votes(100, 0.01F);
  votes[1] = 3;
  votes[50] = 2;
  votes[98] = 1;
  std::vector<float> pooled(132);
  std::vector<int> slots(132);
  const auto kept = choose_kept_slots(votes, 14 + kObservedRows, pooled, slots);
  std::vector<int> expected = {0, 1, 2, 3, 4, 47, 48, 49, 50, 51, 52, 53, 95, 96};
  for (int slot = 100; slot < 132; ++slot) expected.push_back(slot);
  EXPECT_EQ(std::vector(kept.begin(), kept.end()), expected);
}

TEST(Compaction, TheCpuAgreesWithTheReferenceInSparePagesAndInItsOwn) {
  const auto pool = std::make_shared<ThreadPool>(2);
  for (unsigned seed = 0; seed < 6; ++seed) {
    RandomSource random(seed);
    const int window = seed % 2 == 0 ? 0 : 50;
    const Graph graph = windowed_decoder(random, window);
    const CompileOptions options{limits_with_window(window), CacheType::f32};
    const int width = graph.output_width();
    const int prompt = random.between(60, 280);
    const int kept = random.between(kObservedRows + 1, prompt - 20);
    const Tokens tokens = random.tokens(prompt + 10, width);
    const auto reference = make_reference_backend(pool)->compile(graph, options);
    const auto expected = run_compacted(*reference, width, tokens, prompt, kept, seed % 3 == 0);
    for (const Isa isa : {Isa::portable, preferred_isa()}) {
      const auto cpu = make_cpu_backend(pool, isa)->compile(graph, options);
      for (const bool in_place : {false, true}) {
        EXPECT_TRUE(
            all_near(run_compacted(*cpu, width, tokens, prompt, kept, in_place), expected, 1e-3F))
            << seed;
      }
    }
    EXPECT_FALSE(
        all_near(run_whole(*compile_on_cpu(graph, kTestLimits), width, tokens), expected, 1e-2F));
  }
}

class CompactedPages : public RowCounts {
 protected:
  static constexpr int kPages = 64;

  CompactedPages() : RowCounts(engine_limits(kPages * kPageTokens, 0)) {}
};

TEST_F(CompactedPages, AreAllThatADecodingSequenceHolds) {
  std::list<Scripted> running;
  Scripted& sequence = running.emplace_back(text(kPages * kPageTokens), kPages * kPageTokens - 20);
  sequence.compress_cache = 200;
  scheduler.add(sequence);
  const auto ignore = [](const Scheduler::Step&) {};
  while (sequence.length() == sequence.prompt_length) advance(scheduler, running, ignore);
  EXPECT_EQ(scheduler.unused_pages(), kPages - 4);
  advance(scheduler, running, [&](const Scheduler::Step& step) {
    EXPECT_EQ(step.batch.positions[0], sequence.prompt_length);
    EXPECT_EQ(step.batch.sequences[0].cached_in(CachePool::full), 200);
  });
}

TEST_F(CompactedPages, LeaveThePromptCachedButNotTheReply) {
  const Tokens turn = text(2000 + 100);
  EXPECT_EQ(rows_for({turn}, 100, 256), 2100);
  EXPECT_EQ(rows_for({prefix(turn, 2000)}, 0, 256), kObservedRows);
  EXPECT_EQ(rows_for({joined(turn, text(40))}, 0, 256), 100 + 40);
}

TEST_F(CompactedPages, CostAFullCacheOnlyTheEndOfThePrompt) {
  const Tokens prompt = text(kPages * kPageTokens);
  rows_for({prompt}, 0, 256);
  EXPECT_EQ(rows_for({prompt}), 256);
}

std::string compression_refusal(Engine& engine, int kept = 64) {
  try {
    read_reply(engine.submit({.prompt = {1, 2, 3}, .max_tokens = 1, .compress_cache = kept}));
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(CompressCache, IsRefusedByNameWhereItCannotWork) {
  RandomSource random(1);
  const Graph plain = windowed_decoder(random, 0);
  const Limits limits = engine_limits(256, 0);
  const auto names = [](const std::string& message, const std::string& cause) {
    return message.find("compress_cache") != std::string::npos &&
           message.find(cause) != std::string::npos;
  };

  Engine able(compile_on_cpu(plain, limits), engine_spec(plain));
  EXPECT_EQ(compression_refusal(able), "");
  EXPECT_TRUE(names(compression_refusal(able, kObservedRows), "is 32"));
  EXPECT_TRUE(names(compression_refusal(able, -1), "is -1"));

  Graph sloped = plain;
  for (Node& node : sloped.nodes) {
    if (auto* op = std::get_if<Attention>(&node.op)) op->slopes.assign(op->heads, 0.1F);
  }
  Engine alibi(compile_on_cpu(sloped, limits), engine_spec(sloped));
  EXPECT_TRUE(names(compression_refusal(alibi), "ALiBi"));

  const Graph windowed = windowed_decoder(random, 40);
  Engine poolless(compile_on_cpu(windowed, limits), engine_spec(windowed));
  EXPECT_TRUE(names(compression_refusal(poolless), "sliding windows"));

  std::vector<placement::Stage> stages;
  for (const char* device : {"npu", "cpu"})
    stages.push_back({device, compile_on_cpu(plain, limits)});
  Engine split(std::make_unique<placement::StagedExecutor>(
                   std::move(stages), placement::Route{.prefill = 0, .decode = 1},
                   placement::HandOver(plain.states, std::make_shared<ThreadPool>(1))),
               engine_spec(plain));
  EXPECT_TRUE(names(compression_refusal(split), "npu for prefill"));
}

// As when the device `auto` finds a faster one after the load.
TEST(CompressCache, BringsASequenceBackFromADeviceThatJoined) {
  RandomSource random(2);
  const Graph graph = windowed_decoder(random, 0);
  const Limits limits = engine_limits(512, 0);
  const Request request{.prompt = random.tokens(400, graph.output_width()),
                        .max_tokens = 20,
                        .logprobs = true,
                        .compress_cache = 100};
  Engine alone(compile_on_cpu(graph, limits), engine_spec(graph));

  std::vector<placement::Stage> stages;
  stages.push_back({"cpu", compile_on_cpu(graph, limits), RowCost::known});
  auto staged = std::make_unique<placement::StagedExecutor>(
      std::move(stages), placement::Route{},
      placement::HandOver(graph.states, std::make_shared<ThreadPool>(1)));
  std::vector<placement::Stage> joining;
  joining.push_back({"gpu", compile_on_cpu(graph, limits)});
  staged->offer(std::move(joining), {.prefill = 1, .decode = 1});
  Engine moved(std::move(staged), engine_spec(graph));

  const Reply reply = read_reply(moved.submit(request));
  EXPECT_EQ(reply.logprobs, read_reply(alone.submit(request)).logprobs);
  EXPECT_EQ(reply.summary.prefill_device, "gpu");
  EXPECT_EQ(reply.summary.decode_device, "cpu");

  // The prompt's pages are whole on both.
  const Request whole{.prompt = request.prompt, .max_tokens = 20, .logprobs = true};
  EXPECT_EQ(read_reply(moved.submit(whole)).logprobs, read_reply(alone.submit(whole)).logprobs);
}

}  // namespace
}  // namespace nybble::testing
