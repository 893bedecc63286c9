#include "engine/scheduler.h"

#include <gtest/gtest.h>

namespace nybble {
namespace {

// `common` sevens, then `own` copies of `token`.
Sequence sequence_of(int common, int own, int token) {
  Sequence sequence{.tokens = std::vector<std::int32_t>(common, 7), .prompt_length = common + own};
  sequence.tokens.resize(common + own, token);
  sequence.keys.assign(sequence.tokens.begin(), sequence.tokens.end());
  return sequence;
}

void append(Sequence& sequence) {
  sequence.tokens.push_back(1);
  sequence.keys.push_back(1);
}

void step(Scheduler& scheduler) {
  scheduler.plan();
  scheduler.commit();
}

constexpr Limits kLimits = {
    .rows = 400, .picked_rows = 4, .sequences = 4, .context = 256, .pages = {8}};

TEST(Scheduler, TwoThatStartedTogetherBothFindTheirHistory) {
  Scheduler scheduler(kLimits, {});
  Sequence first = sequence_of(70, 80, 1);
  Sequence second = sequence_of(70, 80, 2);
  scheduler.add(first);
  scheduler.add(second);
  step(scheduler);
  scheduler.remove(first);
  scheduler.remove(second);
  for (const int token : {1, 2}) {
    Sequence next_turn = sequence_of(70, 90, token);
    scheduler.add(next_turn);
    step(scheduler);
    EXPECT_EQ(next_turn.reused, 150);
    scheduler.remove(next_turn);
  }
  EXPECT_EQ(scheduler.unused_pages(), kLimits.pages[CachePool::full]);
}

TEST(Scheduler, ABranchCopiesThePageWhereItLeaves) {
  Scheduler scheduler(kLimits, {});
  Sequence first = sequence_of(70, 30, 1);
  scheduler.add(first);
  step(scheduler);
  append(first);
  Sequence second = sequence_of(70, 30, 2);
  scheduler.add(second);
  const Scheduler::Step planned = scheduler.plan();
  ASSERT_EQ(planned.copies.size(), 1);
  EXPECT_EQ(planned.copies[0].from, first.pages[1]);
  EXPECT_EQ(planned.copies[0].to, second.pages[1]);
  EXPECT_EQ(planned.copies[0].count, 6);
  EXPECT_EQ(second.pages[0], first.pages[0]);
  EXPECT_EQ(planned.batch.sequences[0].rows, 1);  // the decode goes first
  EXPECT_EQ(planned.batch.sequences[1].rows, 30);
}

TEST(Scheduler, TheYoungestMakesWayAndResumesFromWhatIsLeft) {
  Limits limits = kLimits;
  limits.pages[CachePool::full] = 4;
  Scheduler scheduler(limits, {});
  Sequence older = sequence_of(0, 128, 1);
  Sequence younger = sequence_of(0, 100, 2);
  scheduler.add(older);
  scheduler.add(younger);
  step(scheduler);
  append(older);
  append(younger);
  ASSERT_EQ(scheduler.plan().owners.size(), 1);
  scheduler.commit();
  EXPECT_TRUE(younger.pages.empty());
  scheduler.remove(older);
  const Batch resumed = scheduler.plan().batch;
  ASSERT_EQ(resumed.sequences.size(), 1);
  EXPECT_EQ(resumed.sequences[0].cached, 64);
  EXPECT_EQ(resumed.sequences[0].rows, 37);
}

TEST(Scheduler, TheRowOfAWrongGuessIsNeverOffered) {
  Scheduler scheduler(kLimits, {});
  Sequence first = sequence_of(61, 0, 0);
  scheduler.add(first);
  step(scheduler);
  append(first);
  for (const int token : {1, 2, 2}) ASSERT_TRUE(scheduler.guess(first, token));
  EXPECT_FALSE(scheduler.guess(first, 2));  // a step gives four rows of logits
  EXPECT_EQ(scheduler.plan().owners.size(), 4);
  scheduler.commit();
  append(first);
  append(first);
  scheduler.settle(first);
  EXPECT_EQ(first.computed, 63);
  scheduler.remove(first);
  Sequence second = sequence_of(61, 9, 1);
  scheduler.add(second);
  step(scheduler);
  EXPECT_EQ(second.reused, 63);
}

TEST(Scheduler, ALongPromptHoldsUpNeitherRepliesNorShortPrompts) {
  Scheduler scheduler(
      {.rows = 256, .picked_rows = 8, .sequences = 8, .context = 4096, .pages = {256}}, {});
  Sequence long_prompt = sequence_of(3000, 10, 1);
  Sequence same_document = sequence_of(3000, 10, 2);
  Sequence short_prompt = sequence_of(0, 100, 3);
  for (Sequence* sequence : {&long_prompt, &same_document, &short_prompt}) scheduler.add(*sequence);
  step(scheduler);
  step(scheduler);
  EXPECT_EQ(short_prompt.computed, 100);
  EXPECT_EQ(long_prompt.computed, 2 * 256 - 100);
  while (same_document.computed < same_document.length()) {
    append(short_prompt);
    ASSERT_LE(scheduler.plan().batch.tokens.size(), 64);
    scheduler.commit();
    ASSERT_EQ(short_prompt.rows_left(), 0);
  }
  EXPECT_GT(same_document.reused, 3000 - 64);
}

}  // namespace
}  // namespace nybble
