#include "backends/openvino/shapes.h"

#include <algorithm>

#include "base/checked.h"

namespace nybble::openvino {
namespace {

constexpr int kFixedHeadRows = 16;

// A pass attends over its whole past, filled or not, and each size costs a compile.
constexpr int kPastGrowth = 4;

// The NPU plug-in looks for blocks that repeat. In fewer layers it finds only scraps of them.
constexpr std::size_t kFewestFoldedLayers = 6;

int reach_of(const Graph& graph) {
  int reach = 0;
  for (const StateSpec& state : graph.states) {
    if (state.kind == StateKind::growing) return 0;
    reach = std::max(reach, state.window);
  }
  return reach;
}

std::vector<int> one_and(int rows) { return rows > 1 ? std::vector{1, rows} : std::vector{1}; }

// An encoder cannot be cut into passes, and has no past.
Shapes whole_batch_shapes(const Limits& limits, int chunk_rows, bool fixed) {
  constexpr int kFewestRows = 64;
  Shapes shapes{.chunk = limits.rows, .head_chunk = std::clamp(limits.picked_rows, 1, chunk_rows)};
  shapes.bodies = {{fixed ? shapes.chunk : 0, 0}};
  shapes.heads = {{fixed ? shapes.head_chunk : 0, 0}};
  while (shapes.bodies.front().rows >= kPastGrowth * kFewestRows) {
    shapes.bodies.insert(shapes.bodies.begin(), {shapes.bodies.front().rows / kPastGrowth, 0});
  }
  return shapes;
}

}  // namespace

Shapes choose_shapes(const Graph& graph, const Limits& limits, int chunk_rows, bool fixed) {
  if (graph.needs_whole_sequences()) return whole_batch_shapes(limits, chunk_rows, fixed);
  if (graph.blank_filling) chunk_rows = limits.rows;  // rows that see one another share a pass
  Shapes shapes{.chunk = std::clamp(limits.rows, 1, chunk_rows), .reach = reach_of(graph)};
  shapes.head_chunk = std::clamp(limits.picked_rows, 1, fixed ? kFixedHeadRows : shapes.chunk);

  std::int64_t frames = divide_up<std::int64_t>(limits.context, kPageTokens);  // of one sequence
  if (shapes.reach > 0) {
    frames = std::min(frames, divide_up<std::int64_t>(shapes.reach, kPageTokens) + 1);
  }
  if (!fixed) frames *= limits.sequences;
  shapes.frames = static_cast<int>(std::min<std::int64_t>(frames, limits.pages[CachePool::full]));
  if (!fixed) {
    shapes.bodies = shapes.heads = {Sizes()};
    return shapes;
  }

  shapes.folds = graph.states.size() >= kFewestFoldedLayers;
  std::vector<int> pasts;
  const int largest = shapes.frames * kPageTokens;
  for (std::int64_t past = round_up(kPastGrowth * shapes.chunk, kPageTokens);
       2 * past <= largest && !graph.states.empty(); past *= kPastGrowth) {
    pasts.push_back(static_cast<int>(past));
  }
  pasts.push_back(largest);
  for (const int rows : one_and(shapes.chunk)) {
    for (const int past : pasts) shapes.bodies.push_back({rows, past});
  }
  for (const int rows : one_and(shapes.head_chunk)) shapes.heads.push_back({rows, 0});
  return shapes;
}

}  // namespace nybble::openvino
