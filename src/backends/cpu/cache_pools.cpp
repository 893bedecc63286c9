#include "backends/cpu/cache_pools.h"

namespace nybble::cpu {
namespace {

std::vector<CachedState> states_of_pool(const Graph& graph, const CompileOptions& options,
                                        bool window_pool) {
  std::vector<CachedState> states = cached_states(graph, options.cache);
  for (CachedState& state : states) {
    if (in_window_pool(state.spec, options.limits) != window_pool) state = {};
  }
  return states;
}

}  // namespace

CachePools::CachePools(const Graph& graph, const CompileOptions& options)
    : ordinary_{{states_of_pool(graph, options, false), options.cache, options.limits.pages}},
      window_{{states_of_pool(graph, options, true), options.cache, options.limits.window_pages}} {
  ordinary_.sequences.reserve(options.limits.sequences);
  window_.sequences.reserve(options.limits.sequences);
  for (const StateSpec& state : graph.states) {
    windowed_.push_back(in_window_pool(state, options.limits));
  }
}

std::size_t CachePools::bytes(const Graph& graph, const CompileOptions& options) {
  const Limits& limits = options.limits;
  return KvCache::bytes(states_of_pool(graph, options, false), options.cache, limits.pages) +
         KvCache::bytes(states_of_pool(graph, options, true), options.cache, limits.window_pages);
}

void CachePools::begin_step(const Batch& batch) {
  for (Pool* pool : {&ordinary_, &window_}) {
    pool->sequences.clear();
    for (const BatchSequence& sequence : batch.sequences) {
      pool->sequences.push_back(in_pool(sequence, pool == &window_));
    }
    pool->batch = batch;
    pool->batch.sequences = pool->sequences;
  }
}

}  // namespace nybble::cpu
