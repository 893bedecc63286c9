#include "backends/cpu/cache_pools.h"

namespace nybble::cpu {
namespace {

std::vector<CachedState> states_of_pool(const Graph& graph, const CompileOptions& options,
                                        CachePool pool) {
  std::vector<CachedState> states = cached_states(graph, options.cache);
  for (CachedState& state : states) {
    if (options.limits.pool_of(state.spec) != pool) state = {};
  }
  return states;
}

}  // namespace

CachePools::CachePools(const Graph& graph, const CompileOptions& options) {
  for (const CachePool pool : kCachePools) {
    caches_.emplace_back(states_of_pool(graph, options, pool), options.cache,
                         options.limits.pages[pool]);
  }
}

std::size_t CachePools::bytes(const Graph& graph, const CompileOptions& options) {
  std::size_t total = 0;
  for (const CachePool pool : kCachePools) {
    total += KvCache::bytes(states_of_pool(graph, options, pool), options.cache,
                            options.limits.pages[pool]);
  }
  return total;
}

}  // namespace nybble::cpu
