// Recurrent state under the scheduler: any schedule gives the logits of a lone, fresh run, and
// snapshots lie where later requests need them.

#include <gtest/gtest.h>

#include <list>
#include <map>

#include "engine/rig.h"
#include "engine/scheduler.h"
#include "support/hybrid_graph.h"
#include "support/run_graph.h"

namespace nybble::testing {
namespace {

using Tokens = std::vector<std::int32_t>;

Tokens joined(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tokens prefix(const Tokens& tokens, int count) { return {tokens.begin(), tokens.begin() + count}; }

// A sequence whose reply is known beforehand.
struct Scripted : Sequence {
  Scripted(Tokens all, int prompt) : script(std::move(all)) {
    tokens = prefix(script, prompt);
    keys.assign(tokens.begin(), tokens.end());
    prompt_length = prompt;
  }

  Tokens script;
};

// Carries out one step's bookkeeping. Returns the rows that it computed.
template <typename Run>
int advance(Scheduler& scheduler, std::list<Scripted>& running, const Run& run) {
  const Scheduler::Step step = scheduler.plan();
  run(step);
  scheduler.commit();
  running.remove_if([&](Scripted& sequence) {
    if (sequence.computed < sequence.length()) return false;
    if (sequence.tokens.size() == sequence.script.size()) {
      scheduler.remove(sequence);
      return true;
    }
    sequence.keys.push_back(sequence.tokens.emplace_back(sequence.script[sequence.length()]));
    return false;
  });
  return static_cast<int>(step.batch.tokens.size());
}

TEST(Recurrent, AnyScheduleGivesTheLogitsOfALoneFreshRun) {
  constexpr int kWidth = RandomSource::DecoderShape().vocabulary;
  int reused = 0;
  int preempted = 0;
  for (unsigned seed = 0; seed < 12; ++seed) {
    RandomSource random(seed);
    const Graph graph = hybrid_decoder(random, Encoding::sym_int4);
    const int context = seed % 4 == 0 ? 640 : 192;
    const Limits limits{.rows = random.between(5, 100),
                        .picked_rows = random.between(1, 4),
                        .sequences = random.between(2, 4),
                        .context = context,
                        .pages = context / kPageTokens + random.between(0, 5),
                        .cells = random.between(2, 9)};
    const auto executor = compile_on_cpu(graph, limits);
    const auto alone = compile_on_cpu(graph, kTestLimits);
    Scheduler scheduler(limits, {});
    std::list<Scripted> running;
    std::vector<Tokens> seen = {{}};
    std::map<Tokens, std::vector<float>> expected;

    const auto check = [&](const Scheduler::Step& step) {
      for (const PageCopy& copy : step.copies) executor->copy_page(copy.from, copy.to, copy.count);
      std::vector<float> logits(step.owners.size() * kWidth);
      executor->run(step.batch, logits);
      for (std::size_t i = 0; i < step.owners.size(); ++i) {
        auto& owner = static_cast<Scripted&>(*step.owners[i]);
        const int position = step.batch.positions[step.batch.picked[i]];
        owner.logits_from = std::max(owner.logits_from, position + 1);
        ASSERT_TRUE(all_near(
            std::span(logits).subspan(i * kWidth, kWidth),
            std::span(expected[owner.script]).subspan(std::size_t{kWidth} * position, kWidth), 0))
            << "seed " << seed << ", position " << position;
      }
      for (const BatchSequence& part : step.batch.sequences) {
        reused += part.start_cell != part.end_cell ? 1 : 0;
      }
      for (const Scripted& sequence : running) {
        preempted += sequence.computed > 0 && sequence.pages.empty() ? 1 : 0;
      }
    };

    for (int submitted = 0; submitted < 30 || !running.empty();) {
      if (submitted < 30 && running.size() < 5 && (running.empty() || random.between(0, 12) == 0)) {
        // It continues, repeats, cuts short or leaves an earlier sequence.
        const Tokens& earlier = seen.rbegin()[std::min(random.between(0, 3), submitted)];
        const int size = static_cast<int>(earlier.size());
        const int kept = std::min(random.coin() ? size : random.between(0, size), context - 1);
        const int added = random.between(1, std::min(context - kept, context / 3));
        const Tokens script = joined(prefix(earlier, kept), random.tokens(added, kWidth));
        Scripted& sequence =
            running.emplace_back(script, std::max(1, kept + added - random.between(0, 40)));
        sequence.shares_prefix = random.between(0, 9) > 0;
        if (random.between(0, 4) == 0) sequence.logits_from = std::max(0, sequence.length() - 9);
        expected[script] = run_whole(*alone, kWidth, script);
        seen.push_back(script);
        scheduler.add(sequence);
        ++submitted;
      }
      advance(scheduler, running, check);
      if (HasFatalFailure()) return;
      if (!running.empty() && random.between(0, 60) == 0) {  // its reader leaves
        scheduler.remove(running.back());
        running.pop_back();
      }
    }
    EXPECT_EQ(scheduler.unused_pages(), limits.pages);
    EXPECT_EQ(scheduler.unused_cells(), limits.cells);
  }
  EXPECT_GT(reused, 100);
  EXPECT_GT(preempted, 10);
}

// With the cells that a large model has by default.
class Snapshots : public ::testing::Test {
 protected:
  static constexpr std::size_t kCellBytes = 53'000'000;

  // The rows computed for these sequences, which arrive together and end with `reply` tokens.
  int rows_for(const std::vector<Tokens>& scripts, int reply = 0) {
    std::list<Scripted> running;
    for (const Tokens& script : scripts) {
      scheduler.add(running.emplace_back(script, static_cast<int>(script.size()) - reply));
    }
    int rows = 0;
    while (!running.empty()) rows += advance(scheduler, running, [](const Scheduler::Step&) {});
    return rows;
  }

  Tokens text(int count) { return random.tokens(count, 1000); }

  RandomSource random{5};
  Scheduler scheduler{engine_limits(8192, 0, kCellBytes), {}};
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
