#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "nybble/model.h"

namespace nybble {

// For a warning that no callback hears.
inline void print_warning(std::string_view message) {
  const std::string line = "nybble: warning: " + std::string(message) + '\n';
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

inline void warn(const LoadOptions& options, std::string_view message) {
  if (options.on_warning) return options.on_warning(message);
  print_warning(message);
}

inline void report(const LoadOptions& options, const Progress& progress) {
  if (options.on_progress) options.on_progress(progress);
}

}  // namespace nybble
