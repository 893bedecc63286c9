// Recurrent state under the scheduler: snapshots lie where later requests need them.

#include <gtest/gtest.h>

#include <vector>

#include "engine/engine.h"
#include "engine/scripted.h"

namespace nybble::testing {
namespace {

// With the cells that a large model has by default.
class Snapshots : public RowCounts {
 protected:
  static constexpr std::size_t kCellBytes = 53'000'000;

  Snapshots() : RowCounts(engine_limits(8192, 0, kCellBytes)) {}
};

TEST_F(Snapshots, ANextTurnComputesOnlyWhatIsNew) {
  Tokens chat;
  for (int turn = 0; turn < 20; ++turn) {
    chat = joined(chat, text(40 + 150));
    EXPECT_EQ(rows_for({chat}, 150), 190) << turn;
  }
}

// As Qwen's templates do: the prompt's end and the long reasoning are gone from the next turn.
TEST_F(Snapshots, AReplyThatIsRenderedOtherwiseCostsLittleMoreThanItself) {
  std::vector<Tokens> chats(2);
  for (int turn = 0; turn < 12; ++turn) {
    Tokens& chat = chats[turn % 2];
    chat = joined(chat, text(120));
    const int rows = rows_for({joined(chat, text(4 + 3000))}, 3000);
    EXPECT_LE(rows, 120 + 4 + 3000 + kPromptTail) << turn;
  }
}

TEST_F(Snapshots, ASharedSystemPromptIsComputedTwice) {
  const Tokens system = text(700);
  for (int request = 0; request < 40; ++request) {
    const int rows = rows_for({joined(system, text(90))}, 50);
    if (request >= 2) {
      EXPECT_LE(rows, 90) << request;
    }
  }
}

TEST_F(Snapshots, ARepeatedPromptComputesOnlyItsTail) {
  const Tokens prompt = text(300);
  rows_for({joined(prompt, text(50))}, 50);
  EXPECT_EQ(rows_for({prompt}), kPromptTail);
}

TEST_F(Snapshots, ASessionStepsByOneRowAndRewindsCheaply) {
  Tokens session = text(1000);
  rows_for({session});
  for (int step = 0; step < 300; ++step) {
    session = joined(session, text(1));
    ASSERT_EQ(rows_for({session}), 1);
  }
  EXPECT_EQ(rows_for({prefix(session, 1298)}), 1);
  EXPECT_LE(rows_for({prefix(session, 1280)}), 300);
}

TEST_F(Snapshots, ABatchStepsByOneRowEachInTheCacheThatItAsksFor) {
  for (const int sequences : {2, 4, 11}) {
    const int cache_tokens = stepping_cache_tokens(sequences, 2048, kCellBytes);
    scheduler = Scheduler(engine_limits(2048, cache_tokens, kCellBytes), {});
    std::vector<Tokens> batch(sequences);
    for (Tokens& tokens : batch) tokens = text(random.between(20, 600));
    rows_for(batch);
    for (int step = 0; step < 40; ++step) {
      for (Tokens& tokens : batch) tokens = joined(tokens, text(1));
      ASSERT_EQ(rows_for(batch), sequences) << step;
    }
  }
}

TEST_F(Snapshots, BeamsFindTheirParents) {
  constexpr int kBeams = 4;
  constexpr int kSteps = 200;
  std::vector<Tokens> beams = {text(500)};
  rows_for(beams);
  int rows = 0;
  for (int step = 0; step < kSteps; ++step) {
    std::vector<Tokens> next;
    for (int beam = 0; beam < kBeams; ++beam) {
      const Tokens& parent = beams[random.between(0, static_cast<int>(beams.size()) - 1)];
      next.push_back(joined(parent, text(1)));
      if (step % 2 == 0) rows += rows_for({next.back()});  // they need not arrive together
    }
    if (step % 2 == 1) rows += rows_for(next);
    beams = next;
  }
  EXPECT_LE(rows, 2 * kBeams * kSteps);
}

}  // namespace
}  // namespace nybble::testing
