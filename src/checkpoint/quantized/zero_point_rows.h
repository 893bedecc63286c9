#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "checkpoint/tensor.h"

// The matrices of GPTQ and AWQ: weight = scale (code - zero), with a scale and a zero for each
// output and group of inputs. Codes and zeros are packed in 32-bit words, from the low bits up.
namespace nybble::quantized {

enum class Packing : std::uint8_t {
  gptq,  // a word holds one output's next inputs
  awq,   // a word holds one input's outputs 0, 2, 4, 6, 1, 3, 5, 7; so does a word of zeros
};

enum class StoredZeros : std::uint8_t {
  plain,
  less_one,          // each by itself, so that 0 wraps round
  less_one_by_word,  // subtracted from whole words, so that a 0 borrows from its neighbour
};

struct ZeroPointFormat {
  Packing packing = Packing::gptq;
  StoredZeros zeros = StoredZeros::plain;
  int bits = 4;
  int group_size = -1;  // -1 for a whole row; counts only where there is no list of groups
};

struct ZeroPointTensors {
  Tensor codes;
  Tensor zeros;
  Tensor scales;                 // [groups, outputs]
  std::optional<Tensor> groups;  // of each input
};

// Checks the shapes and the groups, and reads the zeros. `what` names the module in errors.
SharedRows zero_point_rows(const ZeroPointTensors& tensors, ZeroPointFormat format,
                           const std::string& what);

}  // namespace nybble::quantized
