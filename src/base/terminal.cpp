#include "base/terminal.h"

#include <array>
#include <atomic>

#include "base/error.h"
#include "base/terminal_system.h"
#include "base/text_file.h"

namespace nybble {
namespace {

// Lock-free, so that a signal handler may use them.
struct Interrupts {
  std::atomic<int> guards{0};
  std::atomic<bool> pending{false};
};

Interrupts& interrupts() {
  static constinit Interrupts state;
  return state;
}

}  // namespace

InterruptGuard::InterruptGuard() { ++interrupts().guards; }
InterruptGuard::~InterruptGuard() { --interrupts().guards; }

bool note_interrupt() {
  if (interrupts().guards == 0) return false;
  interrupts().pending = true;
  return true;
}

bool take_interrupt() { return interrupts().pending.exchange(false); }

std::string read_input() {
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const std::size_t count = read_some_input(block)) {
    if (bytes.size() + count > kMaxTextFileBytes) {
      fail(ErrorKind::invalid_argument, "standard input is longer than the limit of {} MB",
           kMaxTextFileBytes >> 20);
    }
    bytes.append(block.data(), count);
  }
  return bytes;
}

}  // namespace nybble
