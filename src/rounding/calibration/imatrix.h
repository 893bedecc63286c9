#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "rounding/calibration/input_groups.h"

namespace nybble::calibration {

// What llama.cpp's llama-imatrix writes: for each matrix, how large each of its inputs was.
class ImportanceMatrix {
 public:
  // Reads GGUF, or the older format that usually ends in .dat.
  explicit ImportanceMatrix(const std::filesystem::path& file);

  // The mean square of each of the group's inputs, up to a factor. Empty if the file has nothing
  // for it. Throws if its entry has another size.
  std::vector<float> input_squares(const InputGroup& group) const;

 private:
  std::string source_;
  std::map<std::string, std::vector<float>> sums_;  // by GGUF's names; experts end to end
};

}  // namespace nybble::calibration
