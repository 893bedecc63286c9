#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "base/buffer.h"
#include "base/thread_pool.h"

namespace nybble::cpu {

// Owns the cells, and runs the ops that update them. A cell holds all the layers, so one that was
// never used is never resident.
class RecurrentRunner {
 public:
  RecurrentRunner(const Kernels& kernels, ThreadPool& pool, const Graph& graph, int cells);

  static std::size_t bytes(const Graph& graph, int cells);

  std::span<std::byte> stored(int state, CellId cell) const;

  void run(const Convolve& op, const Batch& batch, Rows x, Rows out);
  void run(const DeltaRule& op, const Batch& batch, Rows mixed, Rows steps, Rows strengths,
           Rows out);

 private:
  // Advances the floats [first, first + floats) of a state over the sequence's rows: from its start
  // cell, through any snapshots, to its end cell.
  template <typename Advance>
  void walk(const BatchSequence& sequence, int state, std::size_t first, std::size_t floats,
            const Advance& advance) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<std::size_t> offsets_;  // of each state in a cell, and then of the next cell
  Buffer cells_;
};

}  // namespace nybble::cpu
