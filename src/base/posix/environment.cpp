#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/user_folders.h"

namespace nybble {

std::optional<std::string> environment_value(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::string> home_folder() {
  if (auto home = environment_value("HOME")) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 1 << 14> strings{};
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  if (found == nullptr) return std::nullopt;
  return found->pw_dir;
}

}  // namespace nybble
