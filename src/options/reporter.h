#pragma once

#include <cstdio>
#include <functional>
#include <string>
#include <string_view>

#include "nybble/model.h"

namespace nybble {

// Tells the caller of a load how it goes. The default one prints warnings to standard error.
struct Reporter {
  static Reporter of(const LoadOptions& options) {
    return {options.on_progress, options.on_warning};
  }

  // May throw, which is how the caller abandons the load.
  void report(const Progress& progress) const {
    if (on_progress) on_progress(progress);
  }

  void warn(std::string_view message) const {
    if (on_warning) return on_warning(message);
    const std::string line = "nybble: warning: " + std::string(message) + '\n';
    static_cast<void>(std::fputs(line.c_str(), stderr));
  }

  std::function<void(const Progress&)> on_progress;
  std::function<void(std::string_view)> on_warning;
};

}  // namespace nybble
