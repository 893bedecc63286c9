#include "base/process_identity.h"

#include <unistd.h>

#include <array>

namespace nybble {

std::string host_name() {
  std::array<char, 257> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "";
}

std::int64_t process_id() { return getpid(); }

}  // namespace nybble
