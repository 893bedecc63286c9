#include "base/process_exit.h"

#include <cstdlib>

namespace nybble {

bool call_at_any_exit(void (*handler)()) {
  return std::atexit(handler) == 0 && std::at_quick_exit(handler) == 0;
}

void exit_at_once(int status) { std::quick_exit(status); }

}  // namespace nybble
