#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace nybble {

// A library loaded at run time. It stays until the process ends, since it may have started threads.
class SharedLibrary {
 public:
  // A path without a folder is looked for where the system keeps libraries. Throws ErrorKind::io.
  explicit SharedLibrary(const std::filesystem::path& path);

  // What the system calls the library `name`: NAME.dll, or libNAME.so and perhaps a version.
  static std::string file_name(std::string_view name);

  // Folders in or below which libraries are installed: /usr and its like, or the program's own.
  static std::vector<std::filesystem::path> usual_places();

  // Throws ErrorKind::unsupported if the library lacks it.
  template <typename Function>
  void find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(address(name));
  }

 private:
  void* address(const char* name) const;

  std::filesystem::path path_;
  void* handle_;
};

}  // namespace nybble
