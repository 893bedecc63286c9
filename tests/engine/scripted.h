#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <list>
#include <utility>
#include <vector>

#include "engine/scheduler.h"
#include "support/random_graph.h"

// Drives a scheduler with sequences whose replies are known beforehand.
namespace nybble::testing {

using Tokens = std::vector<std::int32_t>;

inline Tokens joined(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Tokens prefix(const Tokens& tokens, int count) {
  return {tokens.begin(), tokens.begin() + count};
}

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
    const int right_rows =
        std::min(sequence.computed, sequence.length() + sequence.guesses.right(sequence.script));
    while (sequence.length() <= right_rows) {
      if (sequence.tokens.size() == sequence.script.size()) {
        scheduler.remove(sequence);
        return true;
      }
      sequence.keys.push_back(sequence.tokens.emplace_back(sequence.script[sequence.length()]));
    }
    scheduler.settle(sequence);
    return false;
  });
  return static_cast<int>(step.batch.tokens.size());
}

// For tests of how much is computed again.
class RowCounts : public ::testing::Test {
 protected:
  explicit RowCounts(const Limits& limits) : scheduler(limits, {}) {}

  // The rows computed for these sequences, which arrive together and end with `reply` tokens.
  int rows_for(const std::vector<Tokens>& scripts, int reply = 0, int compress_cache = 0) {
    std::list<Scripted> running;
    for (const Tokens& script : scripts) {
      running.emplace_back(script, static_cast<int>(script.size()) - reply);
      running.back().compress_cache = compress_cache;
      scheduler.add(running.back());
    }
    int rows = 0;
    while (!running.empty()) rows += advance(scheduler, running, [](const Scheduler::Step&) {});
    return rows;
  }

  Tokens text(int count) { return random.tokens(count, 1000); }

  RandomSource random{5};
  Scheduler scheduler;
};

}  // namespace nybble::testing
