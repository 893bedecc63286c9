#pragma once

#include <cstddef>
#include <vector>

#include "backends/cpu/kv_cache.h"

namespace nybble::cpu {

// One KvCache for each CachePool. In each, the states of the other pools take no room.
class CachePools {
 public:
  CachePools(const Graph& graph, const CompileOptions& options);

  static std::size_t bytes(const Graph& graph, const CompileOptions& options);

  KvCache& operator[](CachePool pool) { return caches_[static_cast<std::size_t>(pool)]; }
  const KvCache& operator[](CachePool pool) const {
    return caches_[static_cast<std::size_t>(pool)];
  }

 private:
  std::vector<KvCache> caches_;
};

}  // namespace nybble::cpu
