#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <numeric>

#include "engine/rig.h"
#include "nybble/error.h"
#include "support/hybrid_graph.h"

namespace nybble::testing {
namespace {

constexpr int kVocabulary = RandomSource::DecoderShape().vocabulary;
constexpr Limits kRoomy = {
    .rows = 512, .picked_rows = 32, .sequences = 8, .context = 400, .pages = {64}};

class EngineTest : public ::testing::Test {
 protected:
  Engine make(
      const Limits& limits, std::function<void(const Batch&)> hook = [](const Batch&) {}) const {
    return {std::make_unique<Watched>(compile_on_cpu(graph, limits), std::move(hook)),
            spec_with_letters(graph)};
  }

  Reply alone(const Request& request) const { return read_reply(make(kRoomy).submit(request)); }

  Request sampled(std::vector<TokenId> prompt, int max_tokens) {
    return {.prompt = std::move(prompt),
            .max_tokens = max_tokens,
            .sampling = {.temperature = 1, .seed = random.between(0, 1000)},
            .logprobs = true};
  }

  // A prefix of an earlier text, then new tokens.
  std::vector<TokenId> related_prompt(const std::vector<std::vector<TokenId>>& earlier) {
    std::vector<TokenId> prompt;
    if (!earlier.empty()) prompt = earlier[random.between(0, static_cast<int>(earlier.size()) - 1)];
    const int most = std::min(static_cast<int>(prompt.size()), 220);
    prompt.resize(random.coin() ? most : random.between(0, most));
    for (const TokenId token :
         random.tokens(random.between(prompt.empty() ? 1 : 0, 70), kVocabulary)) {
      prompt.push_back(token);
    }
    return prompt;
  }

  // Waves of related requests through a cramped engine must each give what they give alone.
  void expect_crowding_changes_nothing() {
    std::atomic<int> most_together = 0;
    Engine engine =
        make({.rows = 37, .picked_rows = 3, .sequences = 4, .context = 400, .pages = {9}},
             [&](const Batch& batch) {
               most_together = std::max<int>(most_together, batch.sequences.size());
             });
    std::vector<std::vector<TokenId>> texts;
    int reused = 0;
    for (int wave = 0; wave < 12; ++wave) {
      std::vector<Request> requests;
      std::vector<Stream> streams;
      for (int i = random.between(1, 6); i > 0; --i) {
        requests.push_back(sampled(related_prompt(texts), random.between(1, 100)));
        if (i == 2) requests.back().logits_from = random.between(0, 100);
        streams.push_back(engine.submit(requests.back()));
      }
      engine.submit(sampled(related_prompt(texts), 50)).next();  // and one that leaves early
      for (std::size_t i = 0; i < requests.size(); ++i) {
        const Reply reply = read_reply(std::move(streams[i]));
        const Reply expected = alone(requests[i]);
        ASSERT_EQ(reply.tokens, expected.tokens);
        ASSERT_EQ(reply.logprobs, expected.logprobs);
        ASSERT_EQ(reply.logits, expected.logits);
        reused += reply.summary.cached_tokens;
        texts.push_back(requests[i].prompt);
        texts.back().insert(texts.back().end(), reply.tokens.begin(), reply.tokens.end());
      }
    }
    EXPECT_GT(reused, 0);
    EXPECT_GT(most_together, 1);
  }

  RandomSource random{21};
  Graph graph = random.decoder({.encoding = Encoding::sym_int4});
};

TEST_F(EngineTest, ChunkingBatchingReuseAndEvictionChangeNothing) {
  expect_crowding_changes_nothing();
}

TEST_F(EngineTest, PrefixesAreReusedOnlyUnderTheSameFrequencies) {
  for (const Rotary& rotary : {Rotary{GrowingFrequencies{90, 3, 100, 4}},
                               Rotary{SwitchedFrequencies{90, {1, 0.3F}, {0.2F, 0.01F}}}}) {
    graph = random.decoder({.rotary = rotary});
    expect_crowding_changes_nothing();
  }
}

TEST_F(EngineTest, EachTurnOfAChatComputesOnlyWhatIsNew) {
  Engine engine =
      make({.rows = 64, .picked_rows = 1, .sequences = 1, .context = 384, .pages = {6}});
  std::vector<TokenId> history;
  for (int turn = 0; turn < 11; ++turn) {
    const int known = std::max(static_cast<int>(history.size()) - 1, 0);
    for (const TokenId token : random.tokens(20, kVocabulary)) history.push_back(token);
    const Reply reply = read_reply(engine.submit(sampled(history, 13)));
    EXPECT_EQ(reply.summary.cached_tokens, known);
    history.insert(history.end(), reply.tokens.begin(), reply.tokens.end());
  }
  EXPECT_EQ(read_reply(engine.submit({.prompt = history, .max_tokens = 1, .reuse_prefix = false}))
                .summary.cached_tokens,
            0);
}

TEST_F(EngineTest, LogitsComeForEachPositionAndMatchTheLogprobs) {
  Request request = sampled(random.tokens(80, kVocabulary), 5);
  request.logits_from = 3;
  request.sampling.repetition_penalty = 1.5F;
  const Reply reply = alone(request);
  std::vector<int> positions(81);
  std::iota(positions.begin(), positions.end(), 3);
  ASSERT_EQ(reply.positions, positions);
  for (int i = 0; i < 5; ++i) {
    const std::vector<float>& logits = reply.logits[76 + i];
    double total = 0;
    for (const float logit : logits) total += std::exp(logit);
    EXPECT_NEAR(reply.logprobs[i], logits[reply.tokens[i]] - std::log(total), 1e-5);
  }
}

TEST_F(EngineTest, SplicedRowsActAsTokensAndKeyTheCache) {
  const std::vector<TokenId> prompt = random.tokens(30, kVocabulary);
  ThreadPool pool(1);
  const PackedMatrix table = graph.token_table().pack(pool);
  Engine engine = make(kRoomy);
  for (const auto& [token, cached] : {std::pair(5, 0), {6, 10}, {5, 29}}) {
    Request plain = sampled(prompt, 8);
    Request spliced = plain;
    plain.prompt[10] = token;
    spliced.splices.push_back({10, std::vector<float>(table.columns)});
    decode_row(table, token, spliced.splices[0].rows);
    const Reply reply = read_reply(engine.submit(spliced));
    EXPECT_EQ(reply.logprobs, alone(plain).logprobs);
    EXPECT_EQ(reply.summary.cached_tokens, cached);
  }
}

TEST_F(EngineTest, StopsOnTokensStringsAndAFullContext) {
  Request request = sampled(random.tokens(350, kVocabulary), 1000);
  const Reply whole = alone(request);
  EXPECT_EQ(whole.tokens.size(), 50);
  EXPECT_EQ(whole.summary.reason, FinishReason::length);

  request.stop = {whole.text.substr(20, 4), whole.text.substr(10, 3) + "!"};
  Reply reply = alone(request);
  EXPECT_EQ(reply.text, whole.text.substr(0, 20));
  EXPECT_EQ(reply.summary.reason, FinishReason::stop);

  request.stop = {};
  EngineSpec spec = spec_with_letters(graph);
  spec.stop_tokens = {whole.tokens[0]};
  Engine engine(compile_on_cpu(graph, kRoomy), spec);
  reply = read_reply(engine.submit(request));
  EXPECT_EQ(reply.tokens, spec.stop_tokens);
  EXPECT_EQ(reply.text, "");
  request.ignore_eos = true;
  EXPECT_EQ(read_reply(engine.submit(request)).text, whole.text);
}

TEST_F(EngineTest, NeverEmitsRowsBeyondTheTokenizer) {
  EngineSpec spec = engine_spec(graph);
  spec.emitted_tokens = 10;
  Engine engine(compile_on_cpu(graph, kRoomy), spec);
  EXPECT_EQ(std::ranges::max(read_reply(engine.submit(sampled({96}, 300))).tokens), 9);
}

TEST_F(EngineTest, RefusesBadRequestsByName) {
  Engine engine = make(kRoomy);
  const std::vector<std::pair<Request, std::string>> cases = {
      {{}, "empty"},
      {{.prompt = std::vector<TokenId>(401)}, "401 tokens but the context holds 400"},
      {{.prompt = {kVocabulary}}, "token id 97"},
      {{.prompt = {-1}}, "token id -1"},
      {{.prompt = {1}, .splices = {{0, {1}}}}, "splice"},
      {{.prompt = {1}, .max_tokens = -1}, "max_tokens"},
      {{.prompt = {1}, .sampling = {.temperature = std::nanf("")}}, "temperature"},
      {{.prompt = {1}, .sampling = {.top_p = 1.5F}}, "top_p"},
      {{.prompt = {1}, .sampling = {.repetition_penalty = 0}}, "repetition_penalty"},
      {{.prompt = {1}, .stop = {""}}, "stop string"}};
  for (const auto& [request, cause] : cases) {
    try {
      engine.submit(request);
      ADD_FAILURE() << "accepted: " << cause;
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(cause), std::string::npos) << error.what();
    }
  }
}

TEST_F(EngineTest, ADroppedStreamStopsWithinAStep) {
  std::atomic<int> steps = 0;
  std::atomic<bool> dropped = false;
  Engine engine = make(kRoomy, [&](const Batch&) {
    if (++steps == 2) dropped.wait(false);
  });
  engine.submit(sampled({1}, 300)).next();
  dropped = true;
  dropped.notify_one();
  read_reply(engine.submit(sampled({2}, 10)));
  EXPECT_LE(steps, 2 + 10);
}

TEST_F(EngineTest, ValuesThatAreNotFiniteFailOnlyTheirOwnRequest) {
  graph = hybrid_decoder(random, Encoding::sym_int4);  // it has no norm to tame a large row
  std::atomic<bool> submitted = false;
  std::atomic<bool> shared_a_step = false;
  Limits limits = kRoomy;
  limits.cells = 4;
  Engine engine = make(limits, [&](const Batch& batch) {
    submitted.wait(false);
    if (batch.sequences.size() > 1) shared_a_step = true;
  });
  const Request good = sampled(random.tokens(9, kVocabulary), 10);
  Request bad = sampled({1, 2, 3}, 10);
  bad.splices = {{1, std::vector<float>(graph.token_table().columns(), 3e38F)}};
  Stream first = engine.submit(good);
  Stream second = engine.submit(bad);
  submitted = true;
  submitted.notify_one();
  EXPECT_THROW(read_reply(std::move(second)), Error);
  EXPECT_EQ(read_reply(std::move(first)).logprobs, read_reply(make(limits).submit(good)).logprobs);
  EXPECT_TRUE(shared_a_step);
}

TEST_F(EngineTest, AFailedStepReachesTheReaderAndTheEngineGoesOn) {
  int steps = 0;
  Engine engine = make(kRoomy, [&](const Batch&) {
    if (++steps == 3) throw Error(ErrorKind::device, "lost");
  });
  const Request request = sampled(random.tokens(9, kVocabulary), 10);
  EXPECT_THROW(read_reply(engine.submit(request)), Error);
  EXPECT_EQ(read_reply(engine.submit(request)).logprobs, alone(request).logprobs);
}

}  // namespace
}  // namespace nybble::testing
