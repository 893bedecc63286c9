#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace nybble {

SharedLibrary::SharedLibrary(const std::filesystem::path& path)
    : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail(ErrorKind::io, "cannot load {}", dlerror());
}

std::string SharedLibrary::file_name(std::string_view name) {
  return fmt::format("lib{}.so", name);
}

std::vector<std::filesystem::path> SharedLibrary::usual_places() {
  return {"/usr/local", "/usr", "/usr/lib64", "/usr/lib/x86_64-linux-gnu"};
}

void* SharedLibrary::address(const char* name) const {
  void* found = dlsym(handle_, name);
  if (found == nullptr) fail(ErrorKind::unsupported, "{} has no function {}", path_.string(), name);
  return found;
}

}  // namespace nybble
