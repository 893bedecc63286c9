#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "graph/backend.h"

namespace nybble::placement {

// Slots to copy into the same positions of the page `target`, on another executor.
struct Transfer {
  Slice source;
  PageId target = 0;
  CachePool pool = CachePool::full;  // a state counts as in the window pool if either end has it so
};

// Copies cached slots from one executor to another. The pool's threads share the states, and each
// passes one page at a time through a buffer that stays in its core's cache.
class HandOver {
 public:
  HandOver(std::vector<StateSpec> states, std::shared_ptr<ThreadPool> pool);

  static std::size_t bytes(const std::vector<StateSpec>& states, int threads);

  // Allocates nothing.
  void copy(const Executor& from, Executor& to, std::span<const Transfer> transfers);
  // To the same pages, between executors that have no window pool.
  void copy(const Executor& from, Executor& to, std::span<const Slice> slices);

 private:
  std::vector<StateSpec> states_;
  std::shared_ptr<ThreadPool> pool_;
  Buffer rows_;  // per thread: a page of keys, then one of values
};

}  // namespace nybble::placement
