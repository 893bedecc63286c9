#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>

#include "backends/cpu/dispatch.h"
#include "backends/cpu/product_runner.h"
#include "base/thread_pool.h"
#include "interpreter.h"
#include "quant/weight.h"

// A linear layer on the CPU kernels, for models that run outside the engine.
namespace nybble::python {

// Immutable, and safe from several threads. It keeps no reference to what it was made from.
struct PackedLinear {
  PackedMatrix matrix;
  std::shared_ptr<const void> owner;  // of the matrix's bytes

  std::span<const std::byte> bytes() const {
    return {matrix.data, packed_bytes(matrix.encoding, matrix.rows, matrix.columns)};
  }
};

// The threads and scratch memory that all layers share.
struct LinearWorkers {
  LinearWorkers();

  // Needs the GIL. A forked child gets workers of its own.
  static LinearWorkers& shared();

  int made_at_depth = fork_depth();
  const cpu::Kernels& kernels;
  std::mutex mutex;  // guards the rest
  std::shared_ptr<ThreadPool> pool;
  std::unique_ptr<cpu::ProductRunner> runner;
  int runner_inputs = 0;
};

// Calls work(workers) without the GIL. Calls from several threads take turns.
template <typename Work>
auto with_workers(const Work& work) {
  LinearWorkers& workers = LinearWorkers::shared();
  const Unlocked guard;
  const std::scoped_lock lock(workers.mutex);
  return work(workers);
}

}  // namespace nybble::python
