// The window pool is small, and still has the windows that later requests need.

#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <vector>

#include "engine/rig.h"
#include "engine/scripted.h"
#include "support/windowed_graph.h"

namespace nybble::testing {
namespace {

constexpr int kLongContext = 32768;

Limits pooled_limits(int window, int context, int cache_tokens = 0) {
  const std::array states = {StateSpec{}, StateSpec{.kind = StateKind::windowed, .window = window}};
  return with_window_pool(engine_limits(context, cache_tokens), states);
}

TEST(WindowPool, FollowsTheWindowAndNotTheContext) {
  EXPECT_EQ(pooled_limits(512, 8192).pages[CachePool::window],
            pooled_limits(512, 131072).pages[CachePool::window]);
  EXPECT_LT(pooled_limits(512, 8192).pages[CachePool::window] * kPageTokens, 3000);
  EXPECT_GT(pooled_limits(512, 8192, 32 * 8192).pages[CachePool::window] * kPageTokens, 32 * 600);
  EXPECT_EQ(pooled_limits(512, 1024).pages[CachePool::window], 1024 / kPageTokens);
  EXPECT_EQ(pooled_limits(4096, 4096).pages[CachePool::window], 0);  // such a window hides nothing
}

TEST(WindowPool, ALongerContextPlansForTheWholeLayersOnly) {
  RandomSource random(3);
  const Graph graph = random.decoder({.window = 100});
  const auto backend = make_cpu_backend(std::make_shared<ThreadPool>(1), preferred_isa());
  const auto cache = [&](const Limits& limits) { return backend->plan(graph, {limits}).cache; };
  EXPECT_EQ(cache(pooled_limits(100, kLongContext)), cache(pooled_limits(100, 4096)));
  EXPECT_LT(cache(pooled_limits(100, kLongContext)), cache(engine_limits(kLongContext, 0)) / 10);
}

class Windows : public RowCounts {
 protected:
  Windows() : RowCounts(pooled_limits(512, kLongContext)) {}
};

TEST_F(Windows, ANextTurnComputesOnlyWhatIsNewOrSpeltOtherwise) {
  Tokens chat = text(100);
  rows_for({chat});
  for (int turn = 0; turn < 40; ++turn) {
    const int kept = static_cast<int>(chat.size()) - random.between(0, kWindowTail);
    const int added = turn % 8 == 0 ? 3000 : 190;
    chat = joined(prefix(chat, kept), text(added));
    EXPECT_EQ(rows_for({chat}, 150), added) << turn;
  }
}

TEST_F(Windows, AChatOutlastsAnotherLongPrompt) {
  const Tokens chat = text(3000);
  rows_for({chat}, 100);
  rows_for({text(9000)});
  EXPECT_EQ(rows_for({joined(chat, text(50))}), 50);
}

TEST_F(Windows, ALongReplyCanBeMadeAgainFromItsPrompt) {
  const Tokens prompt = text(2000);
  rows_for({joined(prompt, text(4000))}, 4000);
  EXPECT_EQ(rows_for({prompt}), 1);
}

TEST_F(Windows, ASharedSystemPromptIsComputedTwice) {
  const Tokens system = text(1500);
  for (int request = 0; request < 6; ++request) {
    const int rows = rows_for({joined(system, text(4000))}, 50);
    if (request >= 2) {
      EXPECT_EQ(rows, 4000) << request;
    }
  }
}

TEST_F(Windows, ASessionStepsByOneRowAndComputesALostWindowAgain) {
  Tokens session = text(6000);
  rows_for({session});
  for (int step = 0; step < 200; ++step) {
    session = joined(session, text(1));
    ASSERT_EQ(rows_for({session}), 1);
  }
  EXPECT_EQ(rows_for({prefix(session, 5500)}), 1);
  EXPECT_EQ(rows_for({prefix(session, 2000)}), 2000);
  EXPECT_EQ(rows_for({prefix(session, 2001)}), 1);
}

}  // namespace
}  // namespace nybble::testing
