#pragma once

#include <cstddef>
#include <vector>

#include "backends/cpu/kv_cache.h"

namespace nybble::cpu {

// The ordinary pages and the window pool. Each is a KvCache in which the other's states take no
// room, and has its own view of a step, so that attention knows of neither windows that move on nor
// compacted sequences.
class CachePools {
 public:
  struct Pool {
    KvCache cache;
    std::vector<BatchSequence> sequences;
    Batch batch;  // the running step, with those
  };

  CachePools(const Graph& graph, const CompileOptions& options);

  static std::size_t bytes(const Graph& graph, const CompileOptions& options);

  void begin_step(const Batch& batch);

  Pool& ordinary() { return ordinary_; }
  Pool& window() { return window_; }
  Pool& of(int state) { return windowed_[state] ? window_ : ordinary_; }
  const Pool& of(int state) const { return windowed_[state] ? window_ : ordinary_; }

 private:
  Pool ordinary_;
  Pool window_;
  std::vector<bool> windowed_;  // per state
};

}  // namespace nybble::cpu
