#pragma once

#include <exception>
#include <vector>

#include "base/thread_pool.h"

namespace nybble {

// ThreadPool::for_each for a body that may throw. A thread that has failed does no more, and one of
// the exceptions is rethrown when all have stopped.
template <typename Body>
void for_each_throwing(ThreadPool& pool, int count, const Body& body) {
  std::vector<std::exception_ptr> errors(pool.threads());
  pool.for_each(count, [&](int index, int thread) {
    if (errors[thread]) return;
    try {
      body(index, thread);
    } catch (...) {
      errors[thread] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace nybble
