#pragma once

#include <atomic>

// std::atomic's wait() and notify_all(). Without a futex, those of g++ 12 can miss a wake-up.
namespace nybble {

void wait_for_change(std::atomic<int>& value, int seen);
void wake_all(std::atomic<int>& value);

}  // namespace nybble
