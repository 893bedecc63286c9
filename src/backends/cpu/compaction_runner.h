#pragma once

#include <cstddef>
#include <span>

#include "backends/cpu/attention_runner.h"

namespace nybble::cpu {

// Runs SnapKV (see Compaction) on one state, after its attention. A task takes one key head. It
// goes over the keys twice, first for each softmax's denominator and then for the votes, so that it
// never holds the scores of a whole context.
class CompactionRunner {
 public:
  CompactionRunner(const Kernels& kernels, ThreadPool& pool, const Graph& graph,
                   const Limits& limits);

  static std::size_t bytes(const Graph& graph, const Limits& limits);

  void run(const AttentionRunner::Call& call);

 private:
  void vote(const AttentionRunner::Call& call, const BatchSequence& sequence, int head,
            std::span<float> votes, float* scratch) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::size_t context_;
  Buffer scratch_;  // per key head: votes, pooled votes, slots, then vote()'s own
};

}  // namespace nybble::cpu
