#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "nybble/model.h"
#include "rounding/low_bit_names.h"

namespace nybble {

// The load options that decide how a model's matrices are stored. LoadOptions describes each.
struct WeightSettings {
  // Throws for options that no model can take, and for those that contradict one another.
  static WeightSettings of(const LoadOptions& options);

  // f32 holds every float as it is, and also asks for exact arithmetic throughout.
  bool exact() const { return low_bit.encoding == Encoding::f32; }

  // A part of cache keys. It differs between settings that round the same files differently.
  std::string identity() const;

  LowBit low_bit = parse_low_bit("auto");
  int group_size = 0;
  std::vector<std::string> keep_float;
  bool mixed_precision = false;
  std::optional<LowBit> embedding;
  bool disk_embedding = false;
  std::filesystem::path imatrix;
  bool calibrate = false;
  std::string calibration_text;
};

}  // namespace nybble
