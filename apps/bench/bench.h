#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "nybble/model.h"

// The command `nybble bench`.
namespace nybble::cli {

struct BenchArguments {
  std::vector<std::string> models;
  LoadOptions load;
  std::vector<std::pair<std::string, std::string>> placements;  // prefill and decode devices
  std::vector<int> prompt_tokens{512};
  std::vector<int> context_lengths;  // if any, they decide the prompts' lengths
  int output_tokens = 32;
  int trials = 3;
  int sequences = 1;
  bool profile = false;
  bool no_limits = false;
  bool baseline = false;
  std::vector<std::string> records;  // files
  std::filesystem::path report;
  std::filesystem::path csv;
  bool print_csv = false;
  bool json = false;
};

void bench(const BenchArguments& arguments);

}  // namespace nybble::cli
