#include "base/atomic_wait.h"

#include "base/windows/win32.h"

namespace nybble {

void wait_for_change(std::atomic<int>& value, int seen) {
  while (value == seen) WaitOnAddress(&value, &seen, sizeof seen, INFINITE);
}

void wake_all(std::atomic<int>& value) { WakeByAddressAll(&value); }

}  // namespace nybble
