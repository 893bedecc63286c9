// Prompts whose rows see one another, and replies that begin again under other frequencies.

#include "engine/layout.h"

#include <gtest/gtest.h>

#include "engine/rig.h"

namespace nybble::testing {
namespace {

constexpr TokenId kMask = 94;
constexpr TokenId kGeneralMask = 95;
constexpr TokenId kStart = 96;
constexpr Limits kLayoutLimits = {
    .rows = 400, .picked_rows = 400, .sequences = 1, .context = 300, .pages = {8}};

BlankFilling rule() { return {kStart, {kGeneralMask, kMask}}; }

Reply alone(const Graph& graph, const Request& request) {
  return read_reply(
      Engine(compile_on_cpu(graph, kLayoutLimits), engine_spec(graph)).submit(request));
}

Request request_for(std::vector<TokenId> prompt, int max_tokens) {
  return {.prompt = std::move(prompt),
          .max_tokens = max_tokens,
          .sampling = {.temperature = 1, .seed = 1},
          .logprobs = true};
}

TEST(Layout, StaysAtTheBlankAndCountsTheAnswer) {
  const RowLayout layout =
      blank_filling_layout(rule(), std::vector<TokenId>{kMask, kGeneralMask, 5, kStart, 6});
  EXPECT_EQ(layout.two_way, 3);
  EXPECT_EQ(layout.at(2), (Coordinates{2, 0, 0}));
  EXPECT_EQ(layout.at(3), (Coordinates{1, 1, 0}));
  EXPECT_EQ(layout.at(9), (Coordinates{1, 7, 0}));
}

TEST(Layout, ReadsAPromptWithoutABlankFromLeftToRight) {
  for (const std::vector<TokenId>& prompt :
       {std::vector<TokenId>{5, kMask}, {kStart}, {5, kStart, kMask}}) {
    const RowLayout layout = blank_filling_layout(rule(), prompt);
    EXPECT_EQ(layout.two_way, 0);
    EXPECT_EQ(layout.at(7), (Coordinates{7, 0, 0}));
  }
}

TEST(Layout, CrowdingAndReuseChangeNoBlankFilling) {
  RandomSource random(5);
  Graph graph = random.decoder({});
  graph.blank_filling = rule();
  Engine engine(
      compile_on_cpu(graph,
                     {.rows = 200, .picked_rows = 7, .sequences = 4, .context = 196, .pages = {6}}),
      engine_spec(graph));
  const std::vector<TokenId> text = random.tokens(150, kMask);
  int reused = 0;
  for (int wave = 0; wave < 6; ++wave) {
    std::vector<Request> requests;
    std::vector<Stream> streams;
    for (int i = 0; i < 4; ++i) {
      std::vector<TokenId> prompt(text.begin(), text.begin() + 30 + 60 * random.between(0, 2));
      prompt.insert(prompt.end(), {kGeneralMask, kStart});
      requests.push_back(request_for(prompt, random.between(1, 40)));
      if (i == 2) requests.back().logits_from = random.between(0, 31);
      streams.push_back(engine.submit(requests.back()));
    }
    for (std::size_t i = 0; i < requests.size(); ++i) {
      const Reply reply = read_reply(std::move(streams[i]));
      const Reply expected = alone(graph, requests[i]);
      ASSERT_EQ(reply.logprobs, expected.logprobs);
      ASSERT_EQ(reply.logits, expected.logits);
      const int cached = reply.summary.cached_tokens;
      EXPECT_TRUE(cached == 0 || cached == std::ssize(requests[i].prompt) - 1) << cached;
      reused += cached;
    }
  }
  EXPECT_GT(reused, 0);
}

TEST(Layout, AReplyThatBeginsAgainGoesOnAsALongPromptWould) {
  constexpr int kThreshold = 128;
  RandomSource random(6);
  const Graph graph = random.decoder(
      {.rotary = Rotary{SwitchedFrequencies{kThreshold, {1, 0.2F}, {0.3F, 0.01F}, true}}});
  Engine engine(
      compile_on_cpu(graph,
                     {.rows = 32, .picked_rows = 2, .sequences = 2, .context = 200, .pages = {6}}),
      engine_spec(graph));
  Request request = request_for(random.tokens(kThreshold - 3, kMask), 10);
  request.logits_from = kThreshold;
  Stream twin = engine.submit(request);  // shares its first page, until both begin again
  const Reply reply = read_reply(engine.submit(request));
  EXPECT_EQ(read_reply(std::move(twin)).logits, reply.logits);

  Request whole = request;
  whole.prompt.insert(whole.prompt.end(), reply.tokens.begin(), reply.tokens.end() - 1);
  whole.max_tokens = 0;
  ASSERT_EQ(reply.logits.size(), 6);
  EXPECT_EQ(alone(graph, whole).logits, reply.logits);
  EXPECT_EQ(read_reply(engine.submit(whole)).summary.cached_tokens, kThreshold);
  EXPECT_EQ(read_reply(engine.submit(request)).logits, reply.logits);
}

}  // namespace
}  // namespace nybble::testing
