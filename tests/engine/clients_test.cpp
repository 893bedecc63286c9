// What one client does costs the others neither their cache, nor their turn, nor their reply.

#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <list>
#include <string>
#include <thread>
#include <vector>

#include "engine/rig.h"
#include "engine/scripted.h"
#include "nybble/error.h"
#include "support/windowed_graph.h"

namespace nybble::testing {
namespace {

Limits limits_of_kind(const std::string& kind) {
  Limits limits = engine_limits(2048, 0, kind == "recurrent" ? 53'000'000 : 0);
  const std::vector states = {StateSpec{.kind = StateKind::windowed, .window = 100}};
  return kind == "windowed" ? with_window_pool(limits, states) : limits;
}

class Repeats : public RowCounts, public ::testing::WithParamInterface<std::string> {
 protected:
  Repeats() : RowCounts(limits_of_kind(GetParam())) {}
};

TEST_P(Repeats, LeaveAnotherClientsPrefixCached) {
  Tokens chat = text(1200);
  rows_for({chat}, 50);
  for (const int length : {20, 64, 65, 150}) {
    const Tokens prompt = text(length);
    const Tokens greedy = joined(prompt, text(70));
    for (int round = 0; round < 40; ++round) rows_for({prompt});
    for (int round = 0; round < 40; ++round) rows_for({greedy}, 70);
    for (int round = 0; round < 40; ++round) rows_for({joined(prompt, text(70))}, 70);
    chat = joined(chat, text(10));
    EXPECT_EQ(rows_for({chat}, 5), 10) << length;
  }
}

TEST_P(Repeats, WithACompressedCacheKeepTheirOwnPromptAndOthers) {
  const Tokens chat = text(1200);
  const Tokens prompt = text(300);
  rows_for({chat});
  for (int round = 0; round < 40; ++round) {
    EXPECT_LE(rows_for({joined(prompt, text(10))}, 10, 100), round < 2 ? 310 : 100) << round;
    rows_for({prefix(chat, 10)});
  }
  EXPECT_LE(rows_for({joined(chat, text(10))}), 10 + kPromptTail);
}

TEST_P(Repeats, OfChoicesKeepEachOfTheLatest) {
  const Tokens prompt = text(30);
  std::vector<Tokens> choices;
  for (int round = 0; round < 40; ++round) {
    choices = {joined(prompt, text(20)), joined(prompt, text(20))};
    rows_for(choices, 20);
  }
  for (const Tokens& choice : choices) EXPECT_EQ(rows_for({joined(choice, text(10))}), 10);
}

TEST_P(Repeats, KeepAReplyThatAChatWentOnFrom) {
  const Tokens opening = text(30);
  const Tokens first_turn = joined(opening, text(100));
  const Tokens chat = joined(first_turn, text(100));
  rows_for({first_turn}, 100);
  rows_for({chat}, 50);
  for (int round = 0; round < 40; ++round) rows_for({joined(opening, text(100))}, 100);
  EXPECT_EQ(rows_for({joined(chat, text(10))}), 10);
}

INSTANTIATE_TEST_SUITE_P(All, Repeats, ::testing::Values("plain", "windowed", "recurrent"),
                         [](const auto& kind) { return kind.param; });

class ExtraChoices : public ::testing::Test {
 protected:
  Scripted& submit(Scheduler& scheduler, int prompt, int reply, bool extra) {
    Scripted& sequence = running.emplace_back(random.tokens(prompt + reply, 1000), prompt);
    sequence.extra_choice = extra;
    scheduler.add(sequence);
    return sequence;
  }

  void step(Scheduler& scheduler) {
    ASSERT_GT(advance(scheduler, running, [](const Scheduler::Step&) {}), 0);
  }

  RandomSource random{3};
  std::list<Scripted> running;
};

TEST_F(ExtraChoices, MakeWayForANewRequestAndThenFinish) {
  constexpr Limits kRoom = {
      .rows = 256, .picked_rows = 8, .sequences = 8, .context = 256, .pages = {32}};
  Limits few_places = kRoom;
  few_places.sequences = 4;
  Limits few_pages = kRoom;
  few_pages.pages[CachePool::full] = 4;
  Limits few_cells = kRoom;
  few_cells.cells = 4;
  for (const Limits& limits : {few_places, few_pages, few_cells}) {
    Scheduler scheduler(limits, {});
    const Scripted& first = submit(scheduler, 5, 50, false);
    for (int extra = 0; extra < 6; ++extra) submit(scheduler, 5, 50, true);
    step(scheduler);
    const Scripted& newcomer = submit(scheduler, 100, 5, false);
    step(scheduler);
    step(scheduler);
    EXPECT_EQ(newcomer.length(), 101);
    EXPECT_EQ(first.length(), 8);
    while (!running.empty() && !HasFailure()) step(scheduler);
  }
}

TEST_F(ExtraChoices, AreNotPassedForEver) {
  Scheduler scheduler({.rows = 64, .picked_rows = 2, .sequences = 2, .context = 64, .pages = {8}},
                      {});
  submit(scheduler, 5, 20, true);
  for (int steps = 0; steps < 1000; ++steps) {
    while (running.size() < 5) submit(scheduler, 5, 3, false);
    step(scheduler);
  }
  EXPECT_FALSE(running.front().extra_choice);
}

// A row of logits has 80 kB, so 400 unread ones make a request wait.
class UnreadLogits : public ::testing::Test {
 protected:
  Engine make() {
    const Limits limits = {
        .rows = 64, .picked_rows = 32, .sequences = 2, .context = 640, .pages = {11}};
    const auto count = [this](const Batch& batch) { picked += std::ssize(batch.picked); };
    return {std::make_unique<Watched>(compile_on_cpu(graph, limits), count), engine_spec(graph)};
  }

  Request scoring() {
    return {.prompt = random.tokens(600, 97), .max_tokens = 0, .logits_from = 0};
  }

  RandomSource random{4};
  Graph graph = random.decoder({.vocabulary = 20'000});
  std::atomic<long> picked = 0;
};

TEST_F(UnreadLogits, MakeTheirRequestWaitAndNoOther) {
  const Request unread = scoring();
  const Reply expected = read_reply(make().submit(unread));
  for (const int prompt : {5, 600}) {  // beside it, and in its pages
    Engine engine = make();
    picked = 0;
    Stream stream = engine.submit(unread);
    const Request other{.prompt = random.tokens(prompt, 97), .max_tokens = 30, .lookahead = 0};
    EXPECT_EQ(read_reply(engine.submit(other)).tokens.size(), 30);
    EXPECT_LE(picked, 400 + 32 + 30);
    const Reply reply = read_reply(std::move(stream));
    EXPECT_EQ(reply.positions, expected.positions);
    EXPECT_TRUE(reply.logits == expected.logits);
  }
}

TEST_F(UnreadLogits, CanBeReadInAnyOrderOrDropped) {
  Engine engine = make();
  Stream dropped = engine.submit(scoring());
  Stream first = engine.submit(scoring());
  Stream second = engine.submit(scoring());
  EXPECT_EQ(read_reply(std::move(second)).logits.size(), 600);
  EXPECT_EQ(read_reply(std::move(first)).logits.size(), 600);
  dropped.cancel();
  const auto requests = [](const Activity& now) {
    return now.running_requests + now.waiting_requests;
  };
  while (requests(engine.activity()) > 0) std::this_thread::yield();
}

TEST(CacheScope, SharesNoPagesWindowsSnapshotsOrDrafts) {
  RandomSource random(6);
  for (const Graph& graph : {random.decoder({}), windowed_decoder(random, 70, true)}) {
    const Limits limits =
        with_window_pool(engine_limits(1024, 0, graph.recurrent_bytes()), graph.states);
    std::atomic<long> draft_rows = 0;
    const auto count = [&](const Batch& batch) { draft_rows += std::ssize(batch.tokens); };
    EngineSpec spec = engine_spec(graph);
    spec.costs = {.row = 0.05F, .draft = 0.05F};
    Engine engine(compile_on_cpu(graph, limits), spec,
                  {.executor = std::make_unique<Watched>(compile_on_cpu(graph, limits), count),
                   .spec = spec});
    Request request{.prompt = random.tokens(150, 97), .max_tokens = 12};
    for (const auto& [scope, shares] :
         {std::pair("", false), {"a", false}, {"b", false}, {"a", true}, {"", true}}) {
      request.cache_scope = scope;
      draft_rows = 0;
      const int cached = read_reply(engine.submit(request)).summary.cached_tokens;
      EXPECT_EQ(cached, shares ? std::max(cached, 130) : 0) << scope;
      EXPECT_EQ(draft_rows < 150, shares) << scope;
    }
  }
}

TEST(FailingDraft, IsDroppedAndEveryReplyGoesOn) {
  RandomSource random(7);
  const Graph graph = random.decoder({});
  const Limits limits = engine_limits(256, 0);
  EngineSpec spec = engine_spec(graph);
  spec.costs = {.row = 0.05F, .draft = 0.05F};
  const std::vector<Request> requests = {{.prompt = {1, 2}, .max_tokens = 60},
                                         {.prompt = {3}, .max_tokens = 60}};
  for (const bool throws : {true, false}) {
    auto draft = std::make_unique<Watched>(compile_on_cpu(graph, limits), [](const Batch&) {});
    draft->after = [throws, steps = 0](std::span<float> logits) mutable {
      if (++steps < 3) return;
      if (throws) throw Error(ErrorKind::bad_file, "values are not finite");
      std::ranges::fill(logits, INFINITY);
    };
    std::vector<std::string> warnings;
    Engine engine(compile_on_cpu(graph, limits), spec,
                  {.executor = std::move(draft),
                   .spec = spec,
                   .on_dropped = [&](std::string_view reason) { warnings.emplace_back(reason); }});
    Engine plain(compile_on_cpu(graph, limits), spec);
    std::vector<Stream> streams;
    for (const Request& request : requests) streams.push_back(engine.submit(request));
    for (std::size_t index = 0; index < requests.size(); ++index) {
      EXPECT_EQ(read_reply(std::move(streams[index])).tokens,
                read_reply(plain.submit(requests[index])).tokens);
    }
    ASSERT_EQ(warnings.size(), 1);
    EXPECT_NE(warnings[0].find("not finite"), std::string::npos);
  }
}

}  // namespace
}  // namespace nybble::testing
