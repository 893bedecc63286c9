#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "devices/fake_device.h"
#include "engine/placement/staged_executor.h"
#include "engine/rig.h"
#include "support/run_graph.h"

namespace nybble::testing {
namespace {

using placement::Route;

// Stages on the real CPU back end, which gives the same bits however a prompt is cut up.
struct Rig {
  Rig(const Limits& limits, int stage_count, Route route) {
    std::vector<placement::Stage> stages;
    for (int index = 0; index < stage_count; ++index) {
      const auto& device = devices.emplace_back(std::make_shared<FakeDevice>());
      stages.push_back({std::string(1, static_cast<char>('a' + index)),
                        FakeBackend(device, clock).compile(graph, {limits})});
    }
    engine.emplace(std::make_unique<placement::StagedExecutor>(
                       std::move(stages), std::move(route),
                       placement::HandOver(graph.states, std::make_shared<ThreadPool>(2))),
                   engine_spec(graph));
  }

  Reply ask(std::vector<TokenId> prompt, int tokens) {
    return read_reply(engine->submit({.prompt = std::move(prompt), .max_tokens = tokens}));
  }

  RandomSource random{3};
  Graph graph = random.decoder({});
  std::shared_ptr<FakeClock> clock = std::make_shared<FakeClock>();
  std::vector<std::shared_ptr<FakeDevice>> devices;
  std::optional<Engine> engine;
};

std::vector<TokenId> joined(std::vector<TokenId> first, const std::vector<TokenId>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST(Staged, EachPhaseRunsOnItsDeviceAndOnlyMissingSlotsTravel) {
  Rig rig(engine_limits(1024, 0), 2, {.prefill = 0, .decode = 1});
  const FakeDevice& prefill = *rig.devices[0];
  const FakeDevice& decode = *rig.devices[1];

  // The last chunk is short, but is no follow-up.
  std::vector<TokenId> chat = rig.random.tokens(260, 97);
  Reply reply = rig.ask(chat, 11);
  EXPECT_EQ(reply.summary.prefill_device, "a");
  EXPECT_EQ(reply.summary.decode_device, "b");
  EXPECT_GT(reply.summary.handover_seconds, 0);
  EXPECT_EQ(prefill.rows, 260);
  EXPECT_EQ(decode.rows, 10);
  EXPECT_EQ(decode.slots_received, 260);

  chat = joined(joined(chat, reply.tokens), rig.random.tokens(20, 97));
  reply = rig.ask(chat, 5);
  EXPECT_EQ(reply.summary.prefill_device, "b") << "a short follow-up";
  EXPECT_EQ(reply.summary.handover_seconds, 0);
  EXPECT_EQ(prefill.rows, 260);
  EXPECT_EQ(prefill.slots_received, 0);

  chat = joined(joined(chat, reply.tokens), rig.random.tokens(100, 97));
  reply = rig.ask(chat, 2);
  EXPECT_EQ(reply.summary.prefill_device, "a") << "a long one";
  EXPECT_EQ(prefill.slots_received, 10 + 21 + 4);
  EXPECT_EQ(decode.slots_received, 260 + 101);
}

TEST(Staged, APromptThatGrowsByOneTokenIsDecoded) {
  Rig rig(engine_limits(512, 0), 2, {.prefill = 0, .decode = 1});
  std::vector<TokenId> tokens = rig.random.tokens(100, 97);
  for (int step = 0; step <= 5; ++step) tokens.push_back(rig.ask(tokens, 1).tokens.at(0));
  EXPECT_EQ(rig.devices[0]->rows, 100);
  EXPECT_EQ(rig.devices[1]->rows, 5);
}

TEST(Staged, OneTokenNeedsNoDecodeDevice) {
  Rig rig(engine_limits(128, 0), 2, {.prefill = 0, .decode = 1});
  const Summary summary = rig.ask({7}, 1).summary;
  EXPECT_EQ(summary.prefill_device, "a");
  EXPECT_EQ(summary.decode_device, "");
  EXPECT_EQ(rig.devices[1]->rows, 0);
}

TEST(Staged, TheCpuTakesWhatItWouldFinishSooner) {
  const placement::Speed cpu{.row_seconds = 0.01, .decode_seconds = 0.05};
  const placement::Speed padded{.step_seconds = 0.25, .decode_seconds = 0.1};
  Rig rig(engine_limits(1024, 0), 2, {.prefill = 1, .decode = 0, .speeds = {cpu, padded}});
  EXPECT_EQ(rig.ask(rig.random.tokens(20, 97), 2).summary.prefill_device, "a");
  EXPECT_EQ(rig.devices[1]->rows, 0);
  EXPECT_EQ(rig.ask(rig.random.tokens(256 + 9, 97), 2).summary.prefill_device, "b");
  EXPECT_LE(rig.devices[1]->rows, 256) << "the last few rows are not worth a padded step";
}

// Too few pages for all the requests, which share prefixes that end anywhere in a page: steps mix
// the phases, pages are copied and reused, and sequences are put off and computed again.
TEST(Staged, AnyTrafficGivesTheLogitsOfOneDevice) {
  const Limits limits{.rows = 96, .picked_rows = 8, .sequences = 4, .context = 384, .pages = {9}};
  const placement::Speed cpu{.row_seconds = 1, .decode_seconds = 3};
  const placement::Speed fast{.step_seconds = 30, .decode_seconds = 2};
  const std::vector<std::pair<int, Route>> layouts = {
      {2, {0, 1}}, {2, {1, 0}}, {3, {1, 2, {cpu, fast, fast}}}, {2, {1, 1, {cpu, fast}}}};
  for (const auto& [stages, route] : layouts) {
    Rig rig(limits, stages, route);
    Engine alone(compile_on_cpu(rig.graph, engine_limits(384, 0)), engine_spec(rig.graph));
    RandomSource& random = rig.random;
    std::vector<std::vector<TokenId>> past{random.tokens(70, 97)};
    for (int round = 0; round < 25; ++round) {
      std::vector<std::pair<Request, Stream>> running;
      for (int count = random.between(1, 5); count > 0; --count) {
        std::vector<TokenId> prompt =
            past[std::max(0, static_cast<int>(past.size()) - random.between(1, 3))];
        prompt.resize(
            std::min<std::size_t>(prompt.size(), random.coin() ? 220 : random.between(0, 150)));
        Request request{.prompt = joined(prompt, random.tokens(random.between(1, 90), 97)),
                        .max_tokens = random.between(1, 70),
                        .reuse_prefix = random.between(0, 5) > 0};
        request.logits_from = static_cast<int>(request.prompt.size()) - 1;
        running.emplace_back(request, rig.engine->submit(request));
      }
      for (auto& [request, stream] : running) {
        const Reply reply = read_reply(std::move(stream));
        request.reuse_prefix = false;
        const Reply expected = read_reply(alone.submit(request));
        ASSERT_EQ(reply.tokens, expected.tokens);
        for (std::size_t row = 0; row < expected.logits.size(); ++row) {
          ASSERT_TRUE(all_near(reply.logits.at(row), expected.logits[row], 1e-4F));
        }
        past.push_back(joined(request.prompt, reply.tokens));
      }
    }
    for (const auto& device : rig.devices) EXPECT_GT(device->slots_received, 0);
  }
}

TEST(Staged, SplicedRowsReachTheirDevice) {
  Rig rig(engine_limits(512, 1024), 2, {.prefill = 0, .decode = 1});
  Engine alone(compile_on_cpu(rig.graph, engine_limits(512, 0)), engine_spec(rig.graph));
  const Request request{.prompt = rig.random.tokens(30, 97),
                        .splices = {{4, rig.random.floats(3 * rig.graph.token_table().columns())}},
                        .max_tokens = 4,
                        .logprobs = true};
  Stream neighbour = rig.engine->submit({.prompt = {1, 2, 3}, .max_tokens = 500});
  neighbour.next();
  EXPECT_TRUE(all_near(read_reply(rig.engine->submit(request)).logprobs,
                       read_reply(alone.submit(request)).logprobs, 1e-4F));
}

TEST(Staged, ANamedDeviceThatFailsIsNotReplaced) {
  Rig rig(engine_limits(128, 0), 2, {.prefill = 0, .decode = 1});
  rig.devices[1]->fault = Fault::fails_to_run;
  EXPECT_THROW(rig.ask({1, 2, 3}, 4), Error);
  EXPECT_THROW(rig.ask({1, 2, 3}, 4), Error);
  rig.devices[1]->fault = Fault::none;
  EXPECT_EQ(rig.ask({1, 2, 3}, 4).summary.decode_device, "b");
}

}  // namespace
}  // namespace nybble::testing
