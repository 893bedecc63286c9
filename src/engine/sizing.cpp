// What engine.h works out before a model is compiled.
#include <algorithm>
#include <cstdint>
#include <variant>

#include "base/checked.h"
#include "engine/engine.h"

namespace nybble {
namespace {

constexpr int kMostSequences = 32;
constexpr int kCacheTokensPerCell = 1024;
// Snapshots thin out with distance, so a longer context needs no more cells than this one.
constexpr int kLongestContextForCells = 8192;
// A caller that steps holds the state of this step and of the last, and one near the prompt's end.
constexpr int kCellsPerSequence = 3;

// A running sequence takes one, and the rest hold snapshots. One of Qwen3.5 9B's is 53 MB.
int cells_for(int context, int cache_tokens, std::size_t recurrent_bytes) {
  if (recurrent_bytes == 0) return 0;
  const auto cheap = static_cast<int>(std::min<std::size_t>(128, 256'000'000 / recurrent_bytes));
  const int whole_contexts =
      std::min(kMostSequences, cache_tokens / round_up(context, kPageTokens));
  const int counted = cache_tokens - std::max(0, context - kLongestContextForCells);
  return std::max({cheap, kCellsPerSequence * whole_contexts, 4 + counted / kCacheTokensPerCell});
}

}  // namespace

EngineSpec engine_spec(const Graph& graph) {
  EngineSpec spec{.logits_width = graph.output_width(),
                  .embedding_rows = graph.token_table().rows(),
                  .embedding_width = graph.token_table().columns(),
                  .emitted_tokens = graph.output_width(),
                  .blank_filling = graph.blank_filling,
                  .document_end = graph.document_end,
                  .costs = speculation::Costs::of(graph, nullptr)};
  spec.states = graph.states;
  for (const Node& node : graph.nodes) {
    const auto* attention = std::get_if<Attention>(&node.op);
    if (attention != nullptr && !attention->slopes.empty()) spec.has_slopes = true;
    const auto* rotate = std::get_if<Rotate>(&node.op);
    if (rotate != nullptr && std::ranges::count(spec.rotaries, rotate->rotary) == 0) {
      spec.rotaries.push_back(rotate->rotary);
    }
  }
  return spec;
}

Limits engine_limits(int context, int cache_tokens, std::size_t recurrent_bytes) {
  const int tokens = std::max(context, cache_tokens);
  const int cells = cells_for(context, tokens, recurrent_bytes);
  // At 256 rows the weights' traffic is a few percent of a step, and a cancelled prompt still
  // stops soon.
  return {.rows = 256,
          .picked_rows = 32,
          .sequences = cells > 0 ? std::min(kMostSequences, cells) : kMostSequences,
          .context = context,
          .pages = {static_cast<int>(divide_up<std::int64_t>(tokens, kPageTokens))},
          .cells = cells};
}

int stepping_cache_tokens(int sequences, int context, std::size_t recurrent_bytes) {
  int tokens = context;
  while (recurrent_bytes > 0 &&
         cells_for(context, tokens, recurrent_bytes) < kCellsPerSequence * sequences) {
    tokens += kCacheTokensPerCell;
  }
  return tokens;
}

}  // namespace nybble
