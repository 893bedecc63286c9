#pragma once

#include <ctime>

namespace nybble {

// The date and time in the user's zone. Safe from any thread, unlike std::localtime.
inline std::tm local_time_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
#if defined(_WIN32)
  localtime_s(&parts, &now);
#else
  localtime_r(&now, &parts);
#endif
  return parts;
}

}  // namespace nybble
