// Guesses change how many steps a reply takes, and nothing else.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "engine/placement/staged_executor.h"
#include "engine/rig.h"
#include "engine/speculation/prompt_lookup.h"
#include "nybble/error.h"
#include "support/hybrid_graph.h"
#include "support/windowed_graph.h"

namespace nybble::testing {
namespace {

using Text = std::vector<TokenId>;

constexpr int kFewTokens = 3;  // so that a random model's text repeats in part
constexpr Limits kCramped = {
    .rows = 37, .picked_rows = 12, .sequences = 3, .context = 300, .pages = {8}};

Limits cramped_for(const Graph& graph) {
  Limits limits = kCramped;
  limits.cells = graph.recurrent_bytes() > 0 ? 18 : 0;
  return with_window_pool(limits, graph.states);
}

EngineSpec spec_of_few_tokens(const Graph& graph) {
  EngineSpec spec = spec_with_letters(graph);
  spec.emitted_tokens = kFewTokens;
  spec.costs = {.row = 0.05F, .draft = 0.05F};  // bold guesses, so that many are wrong
  return spec;
}

// The model itself, but one step in `period` prefers another token.
DraftModel erring_copy(const Graph& graph, const Limits& limits, int period) {
  auto executor = std::make_unique<Watched>(compile_on_cpu(graph, limits), [](const Batch&) {});
  executor->after = [period, random = std::minstd_rand(1)](std::span<float> logits) mutable {
    if (random() % period == 0) std::ranges::for_each(logits, [](float& x) { x = -x; });
  };
  return {.executor = std::move(executor), .spec = engine_spec(graph), .is_copy = true};
}

class Speculation : public ::testing::Test {
 protected:
  Engine make(DraftModel draft = {}) {
    const auto count = [this](const Batch&) {
      ++steps;
      while (held) std::this_thread::yield();
    };
    return {std::make_unique<Watched>(compile_on_cpu(graph, cramped_for(graph)), count),
            spec_of_few_tokens(graph), std::move(draft)};
  }

  Reply without_guesses(Request request) {
    request.lookahead = 0;
    request.reuse_prefix = false;
    Reply reply = read_reply(make().submit(request));
    EXPECT_EQ(reply.summary.drafted_tokens, 0);
    return reply;
  }

  Request random_request(const std::vector<Text>& earlier) {
    Request request{.prompt = earlier[random.between(0, static_cast<int>(earlier.size()) - 1)],
                    .max_tokens = random.between(1, 120),
                    .sampling = {.temperature = random.coin() ? 0.0F : 0.8F,
                                 .repetition_penalty = random.coin() ? 1.0F : 1.3F,
                                 .seed = random.between(0, 1000),
                                 .repetition_window = random.between(0, 3)},
                    .logprobs = true,
                    .lookahead = random.between(1, 12)};
    request.prompt.resize(std::min<std::size_t>(request.prompt.size(), random.between(60, 240)));
    for (const TokenId token : random.tokens(random.between(1, 30), kFewTokens)) {
      request.prompt.push_back(token);
    }
    const int length = static_cast<int>(request.prompt.size());
    switch (random.between(0, 5)) {
      case 0:
        request.logits_from = length + random.between(-1, 9);
        break;
      case 1:
        request.stop = {"abca", "ccb"};
        break;
      case 2:
        request.splices = {{length - 1, random.floats(graph.token_table().columns(), 1)}};
        break;
      case 3:
        request.sampling.frequency_penalty = 0.3F;
        break;
      case 4:
        request.compress_cache = 40;
        break;
      default:
        break;
    }
    return request;
  }

  // Waves of related requests crowd a small cache, and go on from the rows that others left in it.
  void expect_same_replies(DraftModel draft) {
    Engine engine = make(std::move(draft));
    std::vector<Text> texts = {{}};
    Summary total;
    for (int wave = 0; wave < 8; ++wave) {
      std::vector<std::pair<Request, Stream>> running;
      // The others join during the first one's first step. Left to the threads' timing, which pages
      // stay cached would differ from run to run.
      const int earlier_steps = steps;
      held = true;
      for (int i = random.between(1, 4); i > 0; --i) {
        const Request request = random_request(texts);
        running.emplace_back(request, engine.submit(request));
        while (steps == earlier_steps) std::this_thread::yield();
      }
      held = false;
      for (auto& [request, stream] : running) {
        const Reply reply = read_reply(std::move(stream));
        const Reply expected = without_guesses(request);
        ASSERT_EQ(reply.tokens, expected.tokens);
        ASSERT_EQ(reply.text, expected.text);
        ASSERT_EQ(reply.logprobs, expected.logprobs);
        ASSERT_EQ(reply.positions, expected.positions);
        ASSERT_EQ(reply.logits, expected.logits);
        ASSERT_EQ(reply.summary.reason, expected.summary.reason);
        total.drafted_tokens += reply.summary.drafted_tokens;
        total.accepted_tokens += reply.summary.accepted_tokens;
        total.cached_tokens += reply.summary.cached_tokens;
        Text& text = texts.emplace_back(request.prompt);
        text.insert(text.end(), reply.tokens.begin(), reply.tokens.end());
      }
    }
    EXPECT_GT(total.accepted_tokens, 50);
    EXPECT_GT(total.drafted_tokens - total.accepted_tokens, 50);
    EXPECT_GT(total.cached_tokens, 0);
  }

  void expect_no_drafter_changes_a_reply() {
    expect_same_replies({});
    expect_same_replies(erring_copy(graph, cramped_for(graph), 5));
  }

  // Pearson's statistic for many seeded replies, against the probabilities that the logits give.
  void expect_the_models_distribution(DraftModel draft) {
    constexpr int kReplies = 2000;
    constexpr int kLength = 4;
    Text prompt;
    for (int i = 0; i < 12; ++i) prompt.push_back(i % kFewTokens);
    Engine engine = make(std::move(draft));

    std::map<Text, double> expected = {{{}, kReplies}};
    for (int place = 0; place < kLength; ++place) {
      std::map<Text, double> longer;
      for (const auto& [start, count] : expected) {
        Request scoring{.prompt = prompt, .max_tokens = 0};
        scoring.prompt.insert(scoring.prompt.end(), start.begin(), start.end());
        scoring.logits_from = static_cast<int>(scoring.prompt.size()) - 1;
        const std::vector<float> logits = read_reply(engine.submit(scoring)).logits.front();
        double total = 0;
        for (TokenId token = 0; token < kFewTokens; ++token) total += std::exp(logits[token] / 2);
        for (TokenId token = 0; token < kFewTokens; ++token) {
          Text text = start;
          text.push_back(token);
          longer[text] = count * std::exp(logits[token] / 2) / total;
        }
      }
      expected = std::move(longer);
    }

    std::map<Text, double> seen;
    Summary total;
    for (int seed = 0; seed < kReplies; ++seed) {
      const Reply reply = read_reply(engine.submit({.prompt = prompt,
                                                    .max_tokens = kLength,
                                                    .sampling = {.temperature = 2, .seed = seed},
                                                    .lookahead = kLength}));
      ++seen[reply.tokens];
      total.drafted_tokens += reply.summary.drafted_tokens;
      total.accepted_tokens += reply.summary.accepted_tokens;
    }
    EXPECT_GT(total.accepted_tokens, kReplies / 10);
    EXPECT_GT(total.drafted_tokens - total.accepted_tokens, kReplies / 10);

    double statistic = 0;
    int cells = 0;
    for (const auto& [text, count] : expected) {
      if (count < 5) continue;
      statistic += (seen[text] - count) * (seen[text] - count) / count;
      ++cells;
    }
    EXPECT_GT(cells, 30);
    EXPECT_LT(statistic, cells + 4 * std::sqrt(2.0 * cells));  // one chance in several thousand
  }

  std::atomic<int> steps = 0;
  std::atomic<bool> held = false;
  RandomSource random{8};
  Graph graph = random.decoder({.encoding = Encoding::sym_int4});
};

TEST_F(Speculation, ChangesNoReply) { expect_no_drafter_changes_a_reply(); }

TEST_F(Speculation, RollsBackRecurrentState) {
  graph = hybrid_decoder(random, Encoding::sym_int4);
  expect_no_drafter_changes_a_reply();
}

TEST_F(Speculation, KeepsTheWindowOfARollBack) {
  graph = windowed_decoder(random, 20);
  expect_no_drafter_changes_a_reply();
}

TEST_F(Speculation, FollowsFrequenciesThatDependOnTheLength) {
  for (const Rotary& rotary : {Rotary{GrowingFrequencies{90, 3, 100, 4}},
                               Rotary{SwitchedFrequencies{90, {1, 0.3F}, {0.2F, 0.01F}, true}}}) {
    graph = random.decoder({.rotary = rotary});
    expect_no_drafter_changes_a_reply();
  }
}

TEST_F(Speculation, TakesADraftOfAnotherShapeAndAShorterContext) {
  const Graph other = random.decoder({.vocabulary = 2});
  Limits shorter = kCramped;
  shorter.context = 128;
  shorter.pages[CachePool::full] = 2;
  expect_same_replies({.executor = compile_on_cpu(other, shorter), .spec = engine_spec(other)});
}

TEST_F(Speculation, LookupsKeepTheDistribution) { expect_the_models_distribution({}); }

TEST_F(Speculation, DraftsKeepTheDistribution) {
  expect_the_models_distribution(erring_copy(graph, kCramped, 3));
}

// The draft draws the request's own random numbers, so a true copy foresees even a sample.
TEST_F(Speculation, ARightDraftSavesStepsUpToTheContextsEnd) {
  Engine engine = make(erring_copy(graph, kCramped, 1'000'000));
  const Reply reply =
      read_reply(engine.submit({.prompt = {1}, .sampling = {.temperature = 1, .seed = 3}}));
  EXPECT_EQ(reply.tokens.size(), kCramped.context - 1);
  EXPECT_EQ(reply.summary.accepted_tokens + steps, kCramped.context - 1);
  EXPECT_LT(steps, 45);
}

TEST_F(Speculation, AWrongDraftIsSeldomAsked) {
  EngineSpec spec = engine_spec(graph);
  spec.costs.draft = 0.3F;
  Engine engine(compile_on_cpu(graph, kCramped), spec, erring_copy(graph, kCramped, 1));
  const Reply reply =
      read_reply(engine.submit({.prompt = {1}, .sampling = {.temperature = 3, .seed = 3}}));
  EXPECT_GT(reply.summary.drafted_tokens, 0);
  EXPECT_LT(reply.summary.drafted_tokens, 30);
}

TEST_F(Speculation, OnlyADeviceWithAKnownRowCostGuessesUnasked) {
  for (const RowCost cost : {RowCost::known, RowCost::padded, RowCost::unknown}) {
    const bool guesses = cost == RowCost::known;
    std::vector<placement::Stage> stages;
    stages.push_back({"any", compile_on_cpu(graph, kCramped), cost});
    Engine engine(std::make_unique<placement::StagedExecutor>(std::move(stages), placement::Route{},
                                                              std::nullopt),
                  spec_of_few_tokens(graph));
    EXPECT_EQ(read_reply(engine.submit({.prompt = {1}})).summary.drafted_tokens > 0, guesses);
    EXPECT_GT(read_reply(engine.submit({.prompt = {1}, .lookahead = 2})).summary.drafted_tokens, 0);
  }
}

TEST(Bet, ABusyStepNeedsSurerGuesses) {
  const auto guesses = [](float odds, int sequences) {
    int count = 0;
    for (speculation::Bet bet({}, sequences); count < 99 && bet.pays(odds); ++count) {
      bet.add_guess(odds);
    }
    return count;
  };
  EXPECT_EQ(guesses(0.2F, 1), 0);
  EXPECT_EQ(guesses(0.5F, 1), 1);
  EXPECT_GT(guesses(0.98F, 1), 8);
  EXPECT_EQ(guesses(0.5F, 8), 0);
  EXPECT_LT(guesses(0.98F, 8), guesses(0.98F, 1));
}

TEST(PromptLookup, FollowsTheLongestMatchAndStopsAtAnImage) {
  const std::vector<RowKey> keys = {1, 2, 3, 4, 5, -7, 9, 2, 3, 6, 1, 2, 3};
  const auto guessed = [&](int ngram) {
    speculation::PromptLookup lookup(ngram);
    lookup.search(keys);
    Text tokens;
    while (const auto next = lookup.guess(keys, static_cast<int>(tokens.size()))) {
      tokens.push_back(next->token);
      if (tokens.size() == 6) break;
    }
    return tokens;
  };
  EXPECT_EQ(guessed(3), (Text{4, 5}));
  EXPECT_EQ(guessed(2), (Text{6, 1, 2, 3, 6, 1}));  // of two alike the later, and on in a loop
}

TEST(PromptLookup, ResumesACopyAfterAnEdit) {
  std::vector<RowKey> keys = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 10, 50, 1, 2, 3, 4, 5, 6, 7, 8};
  speculation::PromptLookup lookup(speculation::kUsualNgram);
  for (const RowKey next : {99, 10}) {
    lookup.search(keys);
    keys.push_back(next);
  }
  lookup.search(keys);
  const auto next = lookup.guess(keys, 0).value_or(speculation::PromptLookup::Guess());
  EXPECT_EQ(next.token, 11);
  EXPECT_GT(next.odds, 0.5F);
}

}  // namespace
}  // namespace nybble::testing
