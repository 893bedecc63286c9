#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace nybble::cli {

struct OptionOutline {
  std::vector<std::string> names;  // with their dashes
  std::string value;               // such as FILE, DIR or N; empty for a flag
  std::string help;
};

struct CommandOutline {
  std::string name;
  std::string help;
  std::vector<OptionOutline> options;
};

// A script that completes these commands in bash, zsh, fish or powershell. Throws UsageError.
std::string completion_script(std::string_view shell, const std::vector<CommandOutline>& commands);

}  // namespace nybble::cli
