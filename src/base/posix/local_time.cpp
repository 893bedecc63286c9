#include "base/local_time.h"

namespace nybble {

std::tm local_time_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  return parts;
}

}  // namespace nybble
