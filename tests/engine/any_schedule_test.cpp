// Whatever shares its steps, its pages or its prefix, and however often it makes way or guesses
// wrong, a sequence gets the bits of a lone run that keeps all its pages.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/rig.h"
#include "engine/scripted.h"
#include "support/windowed_graph.h"

namespace nybble::testing {
namespace {

struct ScheduleKind {
  std::string name;
  bool recurrent = false;
  bool windowed = false;
  bool compresses = false;

  friend std::ostream& operator<<(std::ostream& out, const ScheduleKind& kind) {
    return out << kind.name;
  }
};

// What the runs came across, to show that they reach the hard cases.
struct Encounters {
  int reused = 0;
  int preempted = 0;
  int wrong_guesses = 0;
  int window_copies = 0;
  int reused_past_window = 0;
  int compacted_apart = 0;
  int compacted_in_place = 0;
};

class RandomSchedule {
 public:
  RandomSchedule(const ScheduleKind& kind, unsigned seed, Encounters& met)
      : kind_(kind), random_(seed), met_(met), limits_(draw_limits(seed)), scheduler_(limits_, {}) {
    const Graph graph = kind.windowed || kind.compresses
                            ? windowed_decoder(random_, limits_.window, kind.recurrent)
                            : hybrid_decoder(random_, Encoding::sym_int4);
    constexpr std::array kTypes = {CacheType::f16, CacheType::f32, CacheType::int8, CacheType::fp8,
                                   CacheType::int4};
    const CacheType type = kTypes[seed % kTypes.size()];
    const auto backend = make_cpu_backend(std::make_shared<ThreadPool>(2), preferred_isa());
    executor_ = backend->compile(graph, {limits_, type});
    alone_ = backend->compile(graph, {kTestLimits, type});
    alone_compacted_ = backend->compile(graph, {limits_with_window(limits_.window), type});
  }

  void run() {
    for (int submitted = 0; submitted < kSequences || !running_.empty();) {
      if (submitted < kSequences && running_.size() < 5 &&
          (running_.empty() || random_.between(0, 8) == 0)) {
        submit();
        ++submitted;
      }
      pause_some();
      for (Scripted& sequence : running_) guess(sequence);
      const int rows = advance(scheduler_, running_, [&](const auto& step) { check(step); });
      if (::testing::Test::HasFatalFailure()) return;
      ASSERT_GT(rows, 0);
      if (!running_.empty() && random_.between(0, 60) == 0) {  // its reader leaves
        scheduler_.remove(running_.back());
        running_.pop_back();
      }
    }
    EXPECT_EQ(scheduler_.unused_pages(), limits_.pages[CachePool::full]);
    EXPECT_EQ(scheduler_.unused_window_pages(), limits_.pages[CachePool::window]);
    EXPECT_EQ(scheduler_.unused_cells(), limits_.cells);
  }

 private:
  static constexpr int kWidth = RandomSource::DecoderShape().vocabulary;
  static constexpr int kSequences = 30;

  Limits draw_limits(unsigned seed) {
    const int context = seed % 4 == 0 || kind_.windowed ? 640 : 192;
    const int least_rows = kind_.compresses ? kObservedRows : 1;
    Limits limits{.rows = random_.between(least_rows + 4, 100),
                  .picked_rows = least_rows + random_.between(0, 7),
                  .sequences = random_.between(2, 4),
                  .context = context,
                  .pages = {context / kPageTokens + random_.between(0, 5)},
                  .cells = kind_.recurrent ? random_.between(2, 12) : 0};
    if (kind_.windowed) {
      limits.window = random_.between(2, 150);
      limits.pages[CachePool::window] =
          divide_up(limits.window + kWindowTail + limits.rows, kPageTokens) + random_.between(1, 4);
    }
    return limits;
  }

  // It continues, repeats, cuts short or leaves an earlier sequence.
  void submit() {
    const Tokens& earlier = seen_.rbegin()[std::min<int>(random_.between(0, 3), seen_.size() - 1)];
    const int size = static_cast<int>(earlier.size());
    const int kept =
        std::min(random_.coin() ? size : random_.between(0, size), limits_.context - 1);
    const int added = random_.between(1, std::min(limits_.context - kept, limits_.context / 3));
    const Tokens script = joined(prefix(earlier, kept), random_.tokens(added, kWidth));
    const int prompt = std::max(1, kept + added - random_.between(0, 40));
    Scripted& sequence = running_.emplace_back(script, prompt);
    sequence.shares_prefix = random_.between(0, 9) > 0;
    sequence.extra_choice = random_.between(0, 2) == 0;
    if (random_.between(0, 4) == 0) {
      sequence.logits_from = std::max(0, prompt - random_.between(1, 45));
    }
    if (kind_.compresses && random_.coin()) {
      sequence.compress_cache = random_.between(kObservedRows + 1, limits_.context / 2);
    }
    expected_[&sequence] =
        sequence.compacts_at() > 0
            ? run_compacted(*alone_compacted_, kWidth, script, prompt, sequence.compress_cache)
            : run_whole(*alone_, kWidth, script);
    seen_.push_back(script);
    scheduler_.add(sequence);
  }

  // Readers fall behind and catch up, but the step must have work.
  void pause_some() {
    for (Scripted& sequence : running_) {
      if (random_.between(0, sequence.paused ? 5 : 40) == 0) sequence.paused = !sequence.paused;
    }
    if (scheduler_.idle()) running_.back().paused = false;
  }

  void guess(Scripted& sequence) {
    if (sequence.length() == sequence.prompt_length || random_.coin()) return;
    const int end =
        std::min<int>(sequence.length() + random_.between(1, 31), sequence.script.size());
    for (int position = sequence.length(); position < end; ++position) {
      const int error = random_.between(0, 3) == 0 ? 1 : 0;
      if (!scheduler_.guess(sequence, (sequence.script[position] + error) % kWidth)) return;
      met_.wrong_guesses += error;
    }
  }

  void check(const Scheduler::Step& step) {
    std::vector<float> logits(step.owners.size() * kWidth);
    step.run(*executor_, logits);
    for (std::size_t i = 0; i < step.owners.size(); ++i) {
      auto& owner = static_cast<Scripted&>(*step.owners[i]);
      const int position = step.batch.positions[step.batch.picked[i]];
      if (position >= owner.length() + owner.guesses.right(owner.script)) continue;
      owner.logits_from = std::max(owner.logits_from, position + 1);
      ASSERT_TRUE(
          all_near(std::span(logits).subspan(i * kWidth, kWidth),
                   std::span(expected_[&owner]).subspan(std::size_t{kWidth} * position, kWidth), 0))
          << "position " << position;
    }
    tally(step);
  }

  void tally(const Scheduler::Step& step) {
    met_.window_copies +=
        static_cast<int>(std::ranges::count(step.copies, CachePool::window, &PageCopy::pool));
    for (std::size_t i = 0; i < step.sequences.size(); ++i) {
      EXPECT_FALSE(step.sequences[i]->paused);
      const BatchSequence& part = step.batch.sequences[i];
      if (part.cached > 0 && part.cached == step.sequences[i]->reused) {
        ++met_.reused;
        met_.reused_past_window += step.sequences[i]->window.first > 0 ? 1 : 0;
      }
      if (part.compaction.kept == 0) continue;
      ++(part.compaction.pages.back() == part.pages[CachePool::full].back()
             ? met_.compacted_in_place
             : met_.compacted_apart);
    }
    for (const Scripted& sequence : running_) {
      met_.preempted += sequence.computed > 0 && sequence.pages.empty() ? 1 : 0;
    }
  }

  const ScheduleKind& kind_;
  RandomSource random_;
  Encounters& met_;
  Limits limits_;
  Scheduler scheduler_;
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<Executor> alone_;
  std::unique_ptr<Executor> alone_compacted_;
  std::list<Scripted> running_;
  std::vector<Tokens> seen_ = {{}};
  std::map<const Scripted*, std::vector<float>> expected_;
};

class AnySchedule : public ::testing::TestWithParam<ScheduleKind> {};

TEST_P(AnySchedule, GivesTheLogitsOfALoneFreshRun) {
  Encounters met;
  for (unsigned seed = 0; seed < 10 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomSchedule(GetParam(), seed, met).run();
  }
  EXPECT_GT(met.reused, 50);
  EXPECT_GT(met.preempted, 5);
  EXPECT_GT(met.wrong_guesses, 20);
  if (GetParam().windowed) {
    EXPECT_GT(met.window_copies, 10);
    EXPECT_GT(met.reused_past_window, 20);
  }
  if (GetParam().compresses) {
    EXPECT_GT(met.compacted_apart, 10);
    EXPECT_GT(met.compacted_in_place, 3);
  }
}

INSTANTIATE_TEST_SUITE_P(All, AnySchedule,
                         ::testing::Values(ScheduleKind{"recurrent", true, false, false},
                                           ScheduleKind{"windowed", false, true, false},
                                           ScheduleKind{"compressed", false, false, true},
                                           ScheduleKind{"everything", true, true, true}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace nybble::testing
