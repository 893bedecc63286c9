#include "base/process_exit.h"

#include <array>
#include <atomic>
#include <cstdlib>

#include "base/windows/win32.h"

namespace nybble {
namespace {

std::array<std::atomic<void (*)()>, 32>& exit_handlers() {
  static constinit std::array<std::atomic<void (*)()>, 32> handlers{};
  return handlers;
}

}  // namespace

bool call_at_any_exit(void (*handler)()) {
  for (auto& slot : exit_handlers()) {
    void (*empty)() = nullptr;
    if (slot.compare_exchange_strong(empty, handler)) return std::atexit(handler) == 0;
  }
  return false;
}

void exit_at_once(int status) {
  for (const auto& slot : exit_handlers()) {
    if (const auto handler = slot.load()) handler();
  }
  // Unlike _Exit, this does not run the destructors of loaded libraries either.
  TerminateProcess(GetCurrentProcess(), static_cast<UINT>(status));
  std::_Exit(status);
}

}  // namespace nybble
