#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "base/checked.h"
#include "support/hybrid_graph.h"
#include "support/run_graph.h"

namespace nybble::testing {

// Attention over everything, within `window`, and within half of it. With `recurrent`, a delta rule
// follows the first, so that its state depends on what a compaction kept.
inline Graph windowed_decoder(RandomSource& random, int window, bool recurrent = false) {
  constexpr int kVocabulary = RandomSource::DecoderShape().vocabulary;
  constexpr int kWidth = 24;
  GraphBuilder graph;
  ValueId x = graph.add(Embed{random.table(kVocabulary, kWidth, Encoding::f32)});
  const auto project = [&](ValueId from, int outputs) {
    return graph.add(random.linear(outputs, graph.width(from), Encoding::f32), {from});
  };
  for (const int reach : {0, window, window / 2}) {
    const Attention op{.heads = 2 * random.between(1, 3),
                       .kv_heads = 2,
                       .head_size = 2 * random.between(3, 12),
                       .scale = 0.5F,
                       .window = reach,
                       .soft_cap = random.coin() ? 5.0F : 0.0F};
    const Rotate rotate{op.head_size, RandomSource::plain_rotary(op.head_size / 2)};
    const ValueId q = graph.add(rotate, {project(x, op.heads * op.head_size)});
    const ValueId k = graph.add(rotate, {project(x, op.kv_heads * op.head_size)});
    const ValueId mixed = graph.add(op, {q, k, project(x, op.kv_heads * op.head_size)});
    x = graph.add(Add{}, {x, project(mixed, kWidth)});
    if (std::exchange(recurrent, false)) {
      x = graph.add(Add{}, {x, project(add_random_delta_rule(graph, random, x, 7), kWidth)});
    }
  }
  project(graph.add(PickRows{}, {x}), kVocabulary);
  return std::move(graph).finish();
}

// kTestLimits, with a window pool that is large enough never to lose a page.
inline Limits limits_with_window(int window) {
  Limits limits = kTestLimits;
  limits.window = window;
  limits.pages[CachePool::window] = window > 0 ? limits.pages[CachePool::full] : 0;
  return limits;
}

// The logits of every row of a lone sequence that keeps `kept` slots of its `prompt`. They go to
// spare pages, or with `in_place` to its own last ones.
inline std::vector<float> run_compacted(Executor& executor, int width,
                                        std::span<const std::int32_t> tokens, int prompt, int kept,
                                        bool in_place = false) {
  std::vector<std::int32_t> counting(kTestLimits.context);
  std::iota(counting.begin(), counting.end(), 0);
  const std::vector<PageId> all = scattered_pages(0);
  const auto whole = std::span(all).first(divide_up(prompt, kPageTokens));
  std::vector<PageId> compacted = scattered_pages(1);
  const int kept_pages = divide_up(kept, kPageTokens);
  if (in_place) std::ranges::copy(whole.last(kept_pages), compacted.begin());

  std::vector<float> logits(tokens.size() * width);
  for (int begin = 0, end = 0; begin < std::ssize(tokens); begin = end) {
    const int observed = prompt - kObservedRows;
    const int stop = begin < observed ? observed : begin < prompt ? prompt : tokens.size();
    end = std::min(stop, begin + kTestLimits.rows);
    BatchSequence part{.rows = end - begin, .cached = begin, .pages = {whole, all}};
    if (end == prompt) part.compaction = {kept, std::span(compacted).first(kept_pages)};
    if (end > prompt) {
      part.pages[CachePool::full] = compacted;
      part.dropped = prompt - kept;
    }
    executor.run({.tokens = tokens.subspan(begin, part.rows),
                  .positions = std::span(counting).subspan(begin, part.rows),
                  .sequences = {&part, 1},
                  .picked = std::span(counting).first(part.rows)},
                 std::span(logits).subspan(static_cast<std::size_t>(begin) * width));
  }
  return logits;
}

}  // namespace nybble::testing
