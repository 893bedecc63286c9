#pragma once

#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kv_cache.h"
#include "base/buffer.h"
#include "base/thread_pool.h"

namespace nybble::cpu {

// Shares an Attention op between the threads. A task takes all the query heads of one key head, so
// the cache is read once. With too few such tasks, as in decoding, the context is split as well.
class AttentionRunner {
 public:
  struct Call {
    const Attention& op;
    const Batch& batch;
    CachePool pool;  // of the op's state
    const KvCache& cache;
    Rows queries;
    Rows keys;
    Rows values;
    Rows out;
    bool picked_only = false;  // rows before a sequence's first picked one are not needed
  };

  AttentionRunner(const Kernels& kernels, ThreadPool& pool, const Graph& graph,
                  const CompileOptions& options);

  static std::size_t bytes(const Graph& graph, const CompileOptions& options, int threads);

  void run(const Call& call);

 private:
  // Consecutive tokens of one sequence.
  struct Chunk {
    const BatchSequence* sequence = nullptr;
    int first_row = 0;
    int tokens = 0;
    int first_segment = 0;
    int segments = 0;
    int segments_before = 0;  // in earlier chunks
    int partials_before = 0;  // the sum of tokens x segments over earlier chunks
  };

  // Which queries a thread has prepared in its scratch, so that it can reuse them for the next
  // segment when the context is split.
  struct alignas(64) Prepared {
    int first_task = -1;  // of those that have these queries
    Queries queries;
  };

  struct Sizes {
    std::size_t kernel_floats = 0;
    std::size_t partial_floats = 0;
    std::size_t prepared_floats = 0;
    std::size_t split_floats = 0;

    std::size_t thread_floats() const { return kernel_floats + partial_floats + prepared_floats; }
  };

  static Sizes sizes(const Graph& graph, const CompileOptions& options);
  void remember(const Call& call);
  int cut_chunks(const Call& call);
  void run_whole(const Call& call);
  void run_split(const Call& call);
  Segment segment_of(const Call& call, const Chunk& chunk, int head, int index) const;
  Queries prepared_queries(const Call& call, const Chunk& chunk, int head, int thread) const;
  Rows fresh_partials(const Call& call, const Chunk& chunk, int thread) const;
  static void finish(const Call& call, const Chunk& chunk, int head, Rows partials);
  float* scratch(int thread) const {
    return scratch_.as<float>() + thread * sizes_.thread_floats();
  }

  const Kernels& kernels_;
  ThreadPool& pool_;
  Sizes sizes_;
  Buffer scratch_;  // per thread: the kernel's scratch, then one task's partials and queries
  Buffer split_;    // partial softmaxes, as [chunk][key head][segment][query]
  std::vector<Chunk> chunks_;
  std::vector<Prepared> prepared_;  // by thread
};

}  // namespace nybble::cpu
