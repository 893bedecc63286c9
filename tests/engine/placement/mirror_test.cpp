// Accelerators that join the CPU with a shorter context, fewer pages and no window pool.

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "devices/fake_device.h"
#include "engine/placement/staged_executor.h"
#include "engine/rig.h"
#include "engine/window_pool.h"
#include "support/run_graph.h"

namespace nybble::testing {
namespace {

// Takes its window, which is 0 for attention over everything.
class Mirror : public ::testing::TestWithParam<int> {
 protected:
  static constexpr int kDeviceContext = 256;
  static constexpr Limits kCpu{
      .rows = 96, .picked_rows = 8, .sequences = 4, .context = 512, .pages = {14}};

  // Stage 1 is the "npu" and stage 2 the "gpu". Both are faster than the CPU in everything.
  Engine start(int prefill, int decode) {
    std::vector<placement::Stage> first;
    first.push_back(
        {"cpu", compile_on_cpu(graph, with_window_pool(kCpu, graph.states)), RowCost::known});
    auto staged = std::make_unique<placement::StagedExecutor>(
        std::move(first), placement::Route{},
        placement::HandOver(graph.states, std::make_shared<ThreadPool>(2)));

    Limits small = kCpu;
    small.context = kDeviceContext;
    small.pages = {5};
    std::vector<placement::Stage> others;
    others.push_back({"npu", FakeBackend(npu, clock).compile(graph, {small})});
    others.push_back({"gpu", FakeBackend(gpu, clock).compile(graph, {small})});
    const placement::Speed slow{.row_seconds = 10, .decode_seconds = 10};
    const placement::Speed fast{.row_seconds = 1, .decode_seconds = 1};
    staged->offer(std::move(others), {prefill, decode, {slow, fast, fast}});
    return Engine(std::move(staged), engine_spec(graph));
  }

  void expect_logits_of_the_cpu(Request request, const Reply& reply) {
    request.reuse_prefix = false;
    const Reply expected = read_reply(alone.submit(std::move(request)));
    ASSERT_EQ(reply.tokens, expected.tokens);
    for (std::size_t row = 0; row < expected.logits.size(); ++row) {
      ASSERT_TRUE(all_near(reply.logits.at(row), expected.logits[row], 1e-4F));
    }
  }

  // `prompt` and so many more tokens.
  Request asking(std::vector<TokenId> prompt, int more, int max_tokens) {
    std::ranges::copy(random.tokens(more, 97), std::back_inserter(prompt));
    const int last = static_cast<int>(prompt.size()) - 1;
    Request request{.prompt = std::move(prompt), .max_tokens = max_tokens};
    request.logits_from = last;
    return request;
  }

  // Only its first layer has the window, so that both of the CPU's pools are in use.
  Graph make_graph() {
    Graph made = random.decoder({.window = GetParam()});
    made.states.back().kind = StateKind::growing;
    made.states.back().window = 0;
    for (Node& node : made.nodes) {
      auto* attention = std::get_if<Attention>(&node.op);
      if (attention != nullptr && attention->state == 1) attention->window = 0;
    }
    return made;
  }

  RandomSource random{3};
  Graph graph = make_graph();
  Engine alone{compile_on_cpu(graph, engine_limits(kCpu.context, 0)), engine_spec(graph)};
  std::shared_ptr<FakeClock> clock = std::make_shared<FakeClock>();
  std::shared_ptr<FakeDevice> npu = std::make_shared<FakeDevice>();
  std::shared_ptr<FakeDevice> gpu = std::make_shared<FakeDevice>();
};

TEST_P(Mirror, ASequencePastTheDevicesContextGoesOnOnTheCpu) {
  Engine engine = start(1, 2);
  const auto devices_for = [&](int prompt_tokens, int max_tokens) {
    const Request request = asking({}, prompt_tokens, max_tokens);
    const Reply reply = read_reply(engine.submit(request));
    expect_logits_of_the_cpu(request, reply);
    return reply.summary.prefill_device + "/" + reply.summary.decode_device;
  };
  EXPECT_EQ(devices_for(kDeviceContext - 6, 7), "npu/gpu");
  EXPECT_EQ(devices_for(kDeviceContext - 6, 8), "npu/cpu");
  EXPECT_EQ(devices_for(500, 4), "cpu/cpu");
  // By now a new sequence gets pages with higher numbers than the devices have.
  for (int round = 0; round < 4; ++round) EXPECT_EQ(devices_for(200, 4), "npu/gpu");
}

// Prefixes end anywhere in a page, windows move on and are reused, and the sequences of a step
// often need more pages than a device has.
TEST_P(Mirror, AnyTrafficGivesTheLogitsOfTheCpu) {
  for (const auto& [prefill, decode] : {std::pair(1, 0), {0, 2}, {1, 1}, {1, 2}}) {
    Engine engine = start(prefill, decode);
    std::vector<std::vector<TokenId>> past{random.tokens(70, 97)};
    for (int round = 0; round < 12; ++round) {
      std::vector<std::pair<Request, Stream>> running;
      for (int count = random.between(1, 4); count > 0; --count) {
        std::vector<TokenId> prefix =
            past[std::max(0, static_cast<int>(past.size()) - random.between(1, 4))];
        prefix.resize(
            std::min<std::size_t>(prefix.size(), random.coin() ? 330 : random.between(0, 200)));
        const int more = random.between(1, 110);
        const Request request = asking(prefix, more, random.between(1, 40));
        running.emplace_back(request, engine.submit(request));
      }
      for (auto& [request, stream] : running) {
        const Reply reply = read_reply(std::move(stream));
        ASSERT_NO_FATAL_FAILURE(expect_logits_of_the_cpu(request, reply));
        std::ranges::copy(reply.tokens, std::back_inserter(past.emplace_back(request.prompt)));
      }
    }
  }
  EXPECT_GT(npu->slots_received, 0);
  EXPECT_GT(gpu->slots_received, 0);
}

// The device first gets only the window at the prompt's end.
TEST_P(Mirror, ABranchGetsItsEarlierWindow) {
  Engine engine = start(0, 2);
  const Request whole = asking({}, 240, 3);
  read_reply(engine.submit(whole));
  const Request branch = asking({whole.prompt.begin(), whole.prompt.begin() + 100}, 1, 3);
  const Reply reply = read_reply(engine.submit(branch));
  EXPECT_EQ(reply.summary.cached_tokens, 100);
  EXPECT_EQ(reply.summary.decode_device, "gpu");
  expect_logits_of_the_cpu(branch, reply);
}

TEST_P(Mirror, TheCpuAnswersWhatOverflowsTheDevice) {
  Engine engine = start(1, 1);
  npu->fault = Fault::overflows;
  const Request request = asking({}, 100, 3);
  const Reply reply = read_reply(engine.submit(request));
  EXPECT_EQ(reply.summary.prefill_device + "/" + reply.summary.decode_device, "cpu/cpu");
  expect_logits_of_the_cpu(request, reply);
}

INSTANTIATE_TEST_SUITE_P(Windows, Mirror, ::testing::Values(0, 70));

}  // namespace
}  // namespace nybble::testing
