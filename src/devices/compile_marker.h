#pragma once

#include <filesystem>

#include "base/durable_file.h"

namespace nybble::placement {

// A file that exists while a device compiles. It is left behind only if the process dies meanwhile,
// since exit() and quick_exit() remove it too. Its size in bytes counts such deaths in a row.
class CompileMarker {
 public:
  // Does nothing if the path is empty, cannot be written, or is in use by another compile.
  explicit CompileMarker(std::filesystem::path path);
  CompileMarker(const CompileMarker&) = delete;
  CompileMarker& operator=(const CompileMarker&) = delete;
  ~CompileMarker();

 private:
  std::filesystem::path path_;
  FileLock lock_;
  bool held_ = false;
};

// Whether so many compiles in a row died that Ctrl-C or a kill is an unlikely cause.
bool keeps_crashing(const std::filesystem::path& marker);

}  // namespace nybble::placement
