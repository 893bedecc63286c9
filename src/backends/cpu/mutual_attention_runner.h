#pragma once

#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "base/buffer.h"
#include "base/thread_pool.h"

namespace nybble::cpu {

// Shares a MutualAttention op between the threads. A task copies one head's keys and values into
// its thread's scratch, in the KV cache's layout, and runs the decoder's attention kernel on them.
class MutualAttentionRunner {
 public:
  struct Call {
    const MutualAttention& op;
    const Batch& batch;
    Rows queries;
    Rows keys;
    Rows values;
    Rows out;
  };

  MutualAttentionRunner(const Kernels& kernels, ThreadPool& pool, const Graph& graph,
                        const Limits& limits);

  static std::size_t bytes(const Graph& graph, const Limits& limits, int threads);

  void run(const Call& call);

 private:
  // False if a key or a value was not finite.
  bool run_head(const Call& call, const Window& window, int head, float* scratch) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::size_t thread_floats_;
  Buffer scratch_;             // per thread: the kernel's, queries, their partials, then the cache
  std::vector<PageId> pages_;  // 0, 1, 2...
  std::vector<Window> parts_;
};

}  // namespace nybble::cpu
