#include "base/user_folders.h"
#include "base/windows/win32.h"

namespace nybble {

// Not std::getenv, which gives the code page's bytes from a copy that each C library keeps.
std::optional<std::string> environment_value(const char* name) {
  const std::wstring value = win32::fetch_text([&](wchar_t* text, DWORD capacity) {
    return GetEnvironmentVariableW(win32::widen(name).c_str(), text, capacity);
  });
  if (value.empty()) return std::nullopt;
  return win32::narrow(value);
}

// As Python finds it, so that huggingface_hub's cache is shared. HOME does not count.
std::optional<std::string> home_folder() {
  if (auto profile = environment_value("USERPROFILE")) return profile;
  const auto path = environment_value("HOMEPATH");
  if (!path) return std::nullopt;
  return environment_value("HOMEDRIVE").value_or("") + *path;
}

}  // namespace nybble
