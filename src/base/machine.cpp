#include "base/machine.h"

#include <algorithm>
#include <limits>

namespace nybble {

int default_threads() {
  static const int threads =
      std::min(count_fast_cores(), cpu_quota().value_or(std::numeric_limits<int>::max()));
  return threads;
}

}  // namespace nybble
