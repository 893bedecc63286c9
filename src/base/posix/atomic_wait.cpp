#include "base/atomic_wait.h"

namespace nybble {

void wait_for_change(std::atomic<int>& value, int seen) { value.wait(seen); }

void wake_all(std::atomic<int>& value) { value.notify_all(); }

}  // namespace nybble
