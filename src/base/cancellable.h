#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <stop_token>

#include "base/error.h"

namespace nybble {

inline constexpr std::chrono::duration<double> kCancelLatency = std::chrono::milliseconds(25);

inline void end_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) fail(ErrorKind::cancelled, "the call was abandoned");
}

// Gives the result of work(stop), and calls `on_wait` on this thread meanwhile. If that throws, the
// work is asked to stop, and the exception goes on once it has.
template <typename Work>
auto run_cancellably(const std::function<void()>& on_wait, const Work& work) {
  if (!on_wait) return work(std::stop_token());
  on_wait();
  std::stop_source stop;
  auto result = std::async(std::launch::async, std::cref(work), stop.get_token());
  try {
    while (result.wait_for(kCancelLatency) == std::future_status::timeout) on_wait();
  } catch (...) {
    stop.request_stop();
    result.wait();
    throw;
  }
  return result.get();
}

}  // namespace nybble
